//! The host's context, and what it asks of an agent.

use anyhow::{Context as _, Result};
use standpipe::window::AGENT;
use standpipe::{Client, Context};
use standpipe_exercise::messages::{COUNT, DONE, ORDER, Order, PROBE, STATUS, Status, TOTALS};
use standpipe_exercise::steps::{self, Inbox};

#[derive(Default)]
pub struct State {
    /// How far each of the agent's contexts has counted.
    pub counts: [u32; 2],
    pub totals: Option<[u32; 2]>,
    is_done: bool,
    status: Option<Status>,
    inbox: Inbox,
}

impl AsMut<Inbox> for State {
    fn as_mut(&mut self) -> &mut Inbox {
        &mut self.inbox
    }
}

pub struct Session<'j> {
    pub cx: Context<'j, State>,
}

impl<'j> Session<'j> {
    pub fn open(job: &'j Client<'_>) -> Result<Self> {
        steps::register::<State>(job)?;
        job.on(DONE, |state: &mut State, _, ()| state.is_done = true)?;
        job.on(STATUS, |state: &mut State, _, status| state.status = Some(*status))?;
        job.on(TOTALS, |state: &mut State, _, totals| state.totals = Some(*totals))?;
        job.on(COUNT, |state: &mut State, token, count| {
            let expected = &mut state.counts[token.source().context];
            assert_eq!(count, expected, "from {:?}", token.source());
            *expected += 1;
        })?;
        Ok(Self { cx: job.context(State::default())? })
    }

    pub fn give(&mut self, order: Order) -> Result<()> {
        Ok(self.cx.send(AGENT, ORDER, &(order as u32))?)
    }

    pub fn wait_until_done(&mut self) -> Result<()> {
        Ok(self.cx.wait_until(|state| std::mem::take(&mut state.is_done))?)
    }

    pub fn have_done(&mut self, order: Order) -> Result<()> {
        self.give(order)?;
        self.wait_until_done().with_context(|| format!("the order {order:?} failed"))
    }

    pub fn probe(&mut self) -> Result<Status> {
        self.cx.send(AGENT, PROBE, &())?;
        self.cx.wait_until(|state| state.status.is_some())?;
        self.cx.state_mut().status.take().context("no status")
    }
}
