//! Work for concurrent tasks: each draws a ticket from the host, gets that input, and puts back an
//! answer.

use bytemuck::{Pod, Zeroable};
use standpipe_core::port::HOST;
use standpipe_core::{Context, Domain, Ops, Remote, Result};

pub const TASKS: usize = 4;
pub const TICKETS: usize = 128;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Answer {
    pub square: u64,
    pub task: u64,
}

/// All of it is in the host's segment.
#[derive(Clone, Copy)]
pub struct Desk {
    pub domain: Domain<u64>,
    pub next: Remote<u64>,
    pub inputs: Remote<u32>,
    pub answers: Remote<Answer>,
}

impl Desk {
    /// Both sides call it.
    pub fn open<S: 'static>(cx: &mut Context<'_, S>) -> Result<Self> {
        Ok(Self {
            domain: cx.world().domain(Ops::ADD)?,
            next: cx.alloc(1)?.on(HOST),
            inputs: cx.alloc(TICKETS)?.on(HOST),
            answers: cx.alloc(TICKETS)?.on(HOST),
        })
    }
}
