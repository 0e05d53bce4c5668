//! A context's descriptor under `epoll`.

use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use standpipe::{Context, Counter, Error, Job, Message, Op, Ops, Readiness, Result, Work};

use crate::support::*;

const TICK: Message<()> = Message::new(0);
const LOST_AFTER: Duration = Duration::from_secs(20);

/// The state counts ticks.
type Cx<'s> = Context<'s, u64>;

struct EventLoop {
    epoll: OwnedFd,
    readiness: Readiness,
}

impl EventLoop {
    fn new(job: &Job, cx: &Cx<'_>) -> Result<Self> {
        let (epoll, readiness) =
            (epoll::create(epoll::CreateFlags::CLOEXEC).unwrap(), job.readiness(cx)?);
        epoll::add(&epoll, &readiness, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .unwrap();
        Ok(Self { epoll, readiness })
    }

    fn wakes_within(&self, time: Duration) -> bool {
        let (mut events, time) = (Vec::with_capacity(1), time.try_into().unwrap());
        epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&time)).unwrap() != 0
    }

    /// Sets a mark once the descriptor is armed and quiet, and polls only when it says so.
    fn run(&self, cx: &mut Cx<'_>, name: &str, is_done: impl Fn(&mut Cx<'_>) -> bool) {
        eventually("quiet", || {
            self.readiness.arm(cx) && !self.wakes_within(Duration::from_millis(5))
        });
        marks().set(name);
        let mut is_armed = true;
        loop {
            assert!(!is_armed || self.wakes_within(LOST_AFTER), "{name} woke nobody");
            if is_done(cx) {
                return;
            }
            is_armed = self.readiness.arm(cx) && !is_done(cx);
        }
    }
}

#[test]
fn it_wakes_for_a_message_a_post_and_an_atomic_and_blocking_calls_still_wake() {
    let program = Program::of_ranks(|job| {
        job.on(TICK, |ticks: &mut u64, _, ()| *ticks += 1)?;
        let mut cx = job.context(0_u64)?;
        let (domain, word) = (cx.world().domain::<u64>(Ops::ADD)?, cx.alloc::<u64>(1)?.on(0));
        if job.rank() == 1 {
            marks().wait_for("a message");
            cx.send(0, TICK, &())?;
            marks().wait_for("an atomic");
            cx.fetch(domain, word, Op::Inc)?;
            marks().wait_for("asleep");
            cx.send(0, TICK, &())?;
            marks().wait_for("a message again");
            cx.send(0, TICK, &())?;
            return Ok(cx.finish().map(drop)?);
        }
        let events = EventLoop::new(job, &cx)?;
        let has = |ticks| move |cx: &mut Cx<'_>| cx.poll().map(|_| *cx.state()).unwrap() == ticks;
        events.run(&mut cx, "a message", has(1));
        thread::scope(|threads| {
            threads.spawn(|| {
                marks().wait_for("a post");
                let tick = |ticks: &mut u64, _: &mut standpipe::Outbox<'_>| {
                    *ticks += 1;
                    Work::Done
                };
                job.post(0, tick).unwrap();
            });
            events.run(&mut cx, "a post", has(2));
        });
        events.run(&mut cx, "an atomic", |cx| cx.poll().and(cx.get_value(word)).unwrap() == 1);
        let sleeps = cx.counter(Counter::Sleeps);
        let _ = events.readiness.arm(&mut cx);
        thread::scope(|threads| {
            threads.spawn(|| {
                eventually("it sleeps", || job.counter(0, Counter::Sleeps).unwrap() > sleeps);
                marks().set("asleep");
            });
            cx.wait_until(|ticks| *ticks == 3)
        })?;
        events.run(&mut cx, "a message again", has(4));
        Ok(cx.finish().map(drop)?)
    });
    for path in TRANSFER_PATHS {
        let program = program.with("STANDPIPE_TRANSFERS", path);
        program.with_marks(|it| it.launched(2)).succeeded();
        program.with_marks(|it| it.threaded(2)).succeeded();
    }
}

#[test]
fn it_wakes_for_a_death() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(0_u64)?;
        cx.world().barrier()?;
        if job.rank() == 1 {
            marks().wait_for("a death");
            return if case() == "killed" { kill_self() } else { Ok(()) };
        }
        let has_heard = |cx: &mut Cx<'_>| cx.poll() == Err(Error::PeerLost { rank: 1 });
        EventLoop::new(job, &cx)?.run(&mut cx, "a death", has_heard);
        assert_eq!(cx.world().barrier(), Err(Error::PeerLost { rank: 1 }));
        println!("= mourned");
        Ok(())
    });
    let [survivor, _] = program.in_case("killed").with_marks(|it| it.joined());
    for outcome in [survivor, program.with_marks(|it| it.threaded(2))] {
        assert_eq!(outcome.succeeded().results(), ["mourned"]);
    }
}
