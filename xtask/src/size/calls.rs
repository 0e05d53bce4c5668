//! Finds the calls of the messages-only agent in its trace, and what each kind costs.

use anyhow::{Context, Result, ensure};

use super::image::Image;
use super::trace::Step;

/// The first lap of a ring is left out: it includes the look-up of the route.
const WARM_UP: usize = 8;
/// Several laps, so that the calls that read or return credit are among them.
const SAMPLES: usize = 64;

/// Instructions are those of the dearest call of each kind, from its entry to its return.
#[derive(Default)]
pub struct Costs {
    pub send: u64,
    pub reply: u64,
    /// A poll that runs one handler, without the handler's reply.
    pub dispatch: u64,
    pub doorbell: u64,
    /// The bytes of stack that are in use between calls.
    pub resting_stack: u64,
    pub deepest_stack: u64,
}

/// One call from `main`.
#[derive(Default)]
struct Call {
    instructions: u64,
    replies: u64,
    in_replies: u64,
}

impl Costs {
    pub fn measure(image: &Image, steps: impl Iterator<Item = Step>) -> Result<Self> {
        let entry = |name| image.address_of(&format!("messages::{name}"));
        let (send, poll) = (entry("send")?, entry("poll")?);
        let (reply, doorbell) = (entry("reply")?, entry("doorbell")?);
        let (mut top, mut lowest) = (0, u64::MAX);
        let mut steps =
            steps.inspect(|it| (top, lowest) = (top.max(it.stack), lowest.min(it.stack)));
        let (mut costs, mut messages) = (Self::default(), 0);
        let mut resting = 0;
        while messages < WARM_UP + SAMPLES {
            let first = steps.find(|step| [send, poll, doorbell].contains(&step.address));
            let (first, call) = first
                .and_then(|first| Some((first, follow(first, reply, &mut steps)?)))
                .with_context(|| format!("the agent's trace ended after {messages} messages"))?;
            messages += call.replies as usize;
            if messages <= WARM_UP {
                continue;
            }
            let dearest = match (first.address, call.replies) {
                (address, _) if address == send => &mut costs.send,
                (address, _) if address == doorbell => &mut costs.doorbell,
                (_, 1) => &mut costs.dispatch,
                _ => continue,
            };
            *dearest = (call.instructions - call.in_replies).max(*dearest);
            costs.reply = costs.reply.max(call.in_replies);
            resting = first.stack;
        }
        drop(steps);
        ensure!(costs.send != 0 && costs.dispatch != 0, "the trace lacks a send or a dispatch");
        Ok(Self { resting_stack: top - resting, deepest_stack: top - lowest, ..costs })
    }
}

/// Counts up to the return of the call that starts with `first`.
fn follow(first: Step, reply: u64, steps: &mut impl Iterator<Item = Step>) -> Option<Call> {
    let mut call = Call { instructions: 1, ..Call::default() };
    let mut replying = None;
    loop {
        let step = steps.next()?;
        if returns_from(first, step) {
            return Some(call);
        }
        if step.address == reply {
            (replying, call.replies) = (Some(step), call.replies + 1);
        }
        replying = replying.filter(|&entry| !returns_from(entry, step));
        call.instructions += 1;
        call.in_replies += u64::from(replying.is_some());
    }
}

fn returns_from(entry: Step, step: Step) -> bool {
    // The low bit of a return address only says that it is Thumb code.
    step.address == entry.link & !1 && step.stack == entry.stack
}

#[cfg(test)]
mod tests {
    use super::{Step, follow};

    #[test]
    fn counts_a_call_and_the_reply_inside_it() {
        let step = |(address, link, stack)| Step { stack, link, address };
        let (poll, reply) = (100, 200);
        let rest = [(102, 11, 56), (reply, 107, 56), (202, 107, 48), (106, 107, 56), (10, 107, 64)];
        let call = follow(step((poll, 11, 64)), reply, &mut rest.into_iter().map(step)).unwrap();
        assert_eq!((call.instructions, call.replies, call.in_replies), (5, 1, 2));
    }
}
