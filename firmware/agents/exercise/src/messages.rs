//! Every message's number and payload.

use bytemuck::{Pod, Zeroable};
use standpipe_core::Message;

use crate::picture::{Picture, Report};

/// Message numbers are below this.
pub const HANDLERS: usize = 16;

/// To the agent: an [`Order`] for its main loop.
pub const ORDER: Message<u32> = Message::new(0);
/// To the host: the order has been carried out.
pub const DONE: Message<()> = Message::new(1);
/// To the agent, which replies with [`STATUS`].
pub const PROBE: Message<()> = Message::new(2);
pub const STATUS: Message<Status> = Message::new(3);
/// To the host: each of the agent's contexts counts up from zero.
pub const COUNT: Message<u32> = Message::new(4);
/// To the host: how far each has counted.
pub const TOTALS: Message<[u32; 2]> = Message::new(5);
/// Either way. The reply is [`SUM`], of the words and the arguments.
pub const ADD_UP: Message<[u32]> = Message::new(6);
pub const SUM: Message<u64> = Message::new(7);
/// To the agent, which sends [`SHARPENED`] once the result is in place.
pub const SHARPEN: Message<Picture> = Message::new(8);
pub const SHARPENED: Message<Report> = Message::new(9);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Run [`steps::all`](crate::steps::all) with the host.
    Exercise,
    /// Send from the main loop and from the timer's interrupt at once.
    Flood,
    /// Run [`steps::traffic`](crate::steps::traffic) until the host goes.
    Traffic,
    /// Make progress only from the doorbell's interrupt.
    ServeByDoorbell,
    /// Make progress only from the timer's.
    ServeByTimer,
    /// Index an array out of its bounds.
    Panic,
    /// Run an undefined instruction.
    Fault,
}

impl Order {
    pub fn from_number(number: u32) -> Option<Self> {
        [
            Self::Exercise,
            Self::Flood,
            Self::Traffic,
            Self::ServeByDoorbell,
            Self::ServeByTimer,
            Self::Panic,
            Self::Fault,
        ]
        .into_iter()
        .find(|&order| order as u32 == number)
    }
}

/// What the handler of a [`PROBE`] finds.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    /// Non-zero if it runs in an interrupt.
    pub is_in_interrupt: u32,
    /// The bits of the `Triggers` that it runs for.
    pub triggers: u32,
    /// How often the agent has waited for an interrupt.
    pub sleeps: u32,
    /// How often it has been told that the host is lost.
    pub losses: u32,
}
