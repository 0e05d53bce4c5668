//! The host's context, and what it asks of the images of `firmware/size`.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use standpipe::window::AGENT;
use standpipe::{Client, Context, Error, Life, Message, Remote};

use crate::TIMEOUT;
use crate::messages::{
    BUFFER, BUFFER_BYTES, ECHO, ECHOED, LANDED, POSTED, REVERSE, REVERSED, TEXT, WHERE,
};

/// The agents of the release use the numbers below this, each with types of its own.
const PLAIN_NUMBERS: u16 = 3;

pub type Cx<'j> = Context<'j, Heard>;

#[derive(Default)]
pub struct Heard {
    /// The last payload of each of the plain numbers.
    plain: [Option<Vec<u8>>; PLAIN_NUMBERS as usize],
    buffer: Option<Remote<u8>>,
    is_reversed: bool,
    pub landed: Option<Remote<u32>>,
    pub text: Vec<u8>,
    pub is_posted: bool,
    /// How many questions have been asked, so that no two have the same bytes.
    round: usize,
}

pub fn open<'j>(job: &'j Client<'_>) -> Result<Cx<'j>> {
    for number in 0..PLAIN_NUMBERS {
        job.on(Message::<[u8]>::new(number), |heard: &mut Heard, token, bytes| {
            heard.plain[usize::from(token.number())] = Some(bytes.to_vec());
        })?;
    }
    job.on(BUFFER, |heard: &mut Heard, _, buffer| heard.buffer = Some(*buffer))?;
    job.on(REVERSED, |heard: &mut Heard, _, ()| heard.is_reversed = true)?;
    job.on(LANDED, |heard: &mut Heard, _, landed| heard.landed = Some(landed))?;
    job.on(TEXT, |heard: &mut Heard, _, piece| heard.text.extend(piece.bytes))?;
    job.on(POSTED, |heard: &mut Heard, _, ()| heard.is_posted = true)?;
    Ok(job.context(Heard::default())?)
}

/// Waits for a message of a plain number, and returns its payload.
pub fn answer(cx: &mut Cx<'_>, number: u16) -> Result<Vec<u8>> {
    let number = usize::from(number);
    cx.wait_until(|heard| heard.plain[number].is_some())?;
    cx.state_mut().plain[number].take().context("no answer")
}

fn fresh_bytes(cx: &mut Cx<'_>, len: usize) -> Vec<u8> {
    cx.state_mut().round += 1;
    let round = cx.state().round;
    (0..len).map(|at| (at * 7 + round * 31) as u8).collect()
}

pub fn echo(cx: &mut Cx<'_>, len: usize) -> Result<()> {
    let sent = fresh_bytes(cx, len);
    cx.send(AGENT, ECHO, &sent)?;
    let echoed = answer(cx, ECHOED.number())?;
    ensure!(echoed == sent, "the echo of {sent:?} was {echoed:?}");
    Ok(())
}

/// The host puts and gets in the agent's buffer, and then the agent in the host's.
pub fn transfers(cx: &mut Cx<'_>) -> Result<()> {
    cx.send(AGENT, WHERE, &())?;
    cx.wait_until(|heard| heard.buffer.is_some())?;
    let theirs = cx.state_mut().buffer.take().context("no buffer")?;
    ensure!(theirs.len() == BUFFER_BYTES, "the agent offers {} bytes", theirs.len());
    let (mut sent, mut got) = (fresh_bytes(cx, BUFFER_BYTES), vec![0; BUFFER_BYTES]);
    cx.put(theirs, &sent)?;
    sent[3..10].fill(0xEE);
    cx.put(theirs.slice(3..), &sent[3..10])?;
    cx.get(theirs, &mut got)?;
    ensure!(got == sent, "the agent's buffer has {got:?} after a put of {sent:?}");

    let mut expected = fresh_bytes(cx, BUFFER_BYTES);
    let ours = cx.client().expose(expected.clone()).map_err(Error::from)?;
    cx.send(AGENT, REVERSE, &ours.remote())?;
    cx.wait_until(|heard| std::mem::take(&mut heard.is_reversed))?;
    let reversed = cx.withdraw(ours).map_err(Error::from)?;
    expected.reverse();
    ensure!(reversed == expected, "the agent put {reversed:?}, and not {expected:?}");
    Ok(())
}

/// The agent has been reset: the host hears of that once, and then finds the agent back.
pub fn follow_reset(cx: &mut Cx<'_>) -> Result<()> {
    let event = cx.wait_until(|_| false);
    ensure!(event == Err(Error::PeerLost { rank: AGENT }), "the event was {event:?}");
    let deadline = Instant::now() + TIMEOUT;
    while cx.poll()? != 0 || cx.client().presence(AGENT)?.life != Life::Alive {
        ensure!(Instant::now() < deadline, "the agent did not come back");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
