//! The smallest side of a window: one context, straight on the handshake and the lanes.

mod copy;
mod incoming;
mod sending;
mod transfers;
mod window;

use self::incoming::split;
pub use self::incoming::{AgentPayload, Event, Incoming};
pub use self::window::{AgentSetup, AgentWindow};
use super::format::{AGENT, HOST};
use super::handshake::{Handshake, life_in};
use super::heartbeat::{self, Watchdog};
use super::hooks::WindowHooks;
use super::lanes::{Fault, Lanes, Received};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::frame::Tag;
use crate::error::{Error, Limit, Result};
use crate::protocols::messages::Refusal;
use crate::protocols::messages::{self, LONG, REFUSAL, error_of};
use crate::protocols::transfers as protocol;
use crate::transport::Lane;
use crate::transport::bell::Bell;
use crate::transport::presence::Life;

/// Firmware's side of a window, with messages and, if it calls them, puts and gets.
///
/// It has no handlers and no tables: the program takes one [`Event`] at a time, and acts on it. The
/// window can be any memory, and the host is not trusted. Whatever ends a connection, the agent
/// reports it once, and connects again by itself.
pub struct Agent<'s, H> {
    state: State,
    /// The last message was a request, and has had no reply. Its lane has room for any.
    can_reply: bool,
    handshake: &'s Handshake<'s, H>,
    bell: &'s AtomicU32,
    /// Set by [`Agent::offer`], so that other firmware does not link it.
    serve: Option<Serve<'s, H>>,
    segment: &'s mut [u8],
    /// Numbers the agent's transfers, so that late answers to an earlier one are known.
    ticket: u32,
    watchdog: Watchdog,
    /// They are in use while the state is `Connected`.
    lanes: Lanes<'s>,
}

/// Carries out a request of the transfers protocol, or lands a long message.
type Serve<'s, H> = fn(&mut Agent<'s, H>, Tag, &[u8]) -> Result<(), Refusal>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The agent has to take a new epoch.
    Starting,
    Meeting,
    Connected,
    /// The connection is over, and the program has yet to hear.
    Ended(End),
}

/// Why a connection has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Lost,
    Finished,
    Fault(Fault),
}

impl From<Fault> for End {
    #[inline(always)]
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What one step of receiving came to.
#[derive(Clone, Copy)]
enum Step {
    Idle,
    /// Something happened that the program need not hear of.
    Again,
    Connected,
    Ended(End),
    Signal,
    /// The frame is in the program's buffer.
    Message {
        lane: Lane,
        tag: Tag,
        len: usize,
    },
}

impl<'s, H: WindowHooks> Agent<'s, H> {
    /// Checks the window's set-up. The first receive announces the agent to its host.
    #[inline(always)]
    pub fn open(window: &'s AgentWindow<'s, H>) -> Result<Self> {
        let handshake = window.check()?;
        handshake.revive();
        Ok(Self {
            state: State::Starting,
            can_reply: false,
            handshake,
            bell: &window.bell,
            serve: None,
            segment: &mut [],
            ticket: 0,
            watchdog: Watchdog::new(handshake.hooks),
            lanes: Lanes::new(
                handshake.layout.only_half_from(AGENT),
                handshake.layout.only_half_from(HOST),
                true,
            ),
        })
    }

    /// Waits for the next event, and sleeps through the `sleep` hook meanwhile. A message is copied
    /// to `frame`, which has at least [`AgentSetup::frame_words`].
    ///
    /// An error is the host's refusal of one of the agent's requests, such as `UnknownHandler`, after
    /// which the connection goes on. After [`AgentWindow::fail`] it is `PeerLost` for the agent.
    #[inline(always)]
    pub fn receive<'f>(&mut self, frame: &'f mut [u64]) -> Result<Event<'f>> {
        self.check(frame)?;
        loop {
            match self.step(frame) {
                Step::Idle => self.wait(None),
                Step::Again => {}
                step => return event_of(step, frame),
            }
            self.check_life()?;
        }
    }

    /// As [`Agent::receive`], but never waits. Call it until it gives `None`: from then on, the host
    /// rings for whatever comes next, so the program can sleep in a way of its own.
    #[inline(always)]
    pub fn try_receive<'f>(&mut self, frame: &'f mut [u64]) -> Result<Option<Event<'f>>> {
        self.check(frame)?;
        loop {
            match self.step(frame) {
                Step::Idle if !self.lanes.set_awake(self.handshake.hooks, false) => {
                    return Ok(None);
                }
                Step::Idle | Step::Again => {}
                step => return event_of(step, frame).map(Some),
            }
        }
    }

    /// After [`Agent::try_receive`] has given `None`: sleeps until the host rings, for at most
    /// `nanoseconds` if given, and no longer than the heartbeats allow. It can return early.
    #[inline(always)]
    pub fn wait(&mut self, nanoseconds: Option<u64>) {
        let hooks = self.handshake.hooks;
        if self.lanes.set_awake(hooks, false) {
            // What the host has written so far came without a ring, so the caller looks again.
            return;
        }
        let is_connected = self.state == State::Connected;
        let limit = match (
            heartbeat::longest_sleep(self.handshake).filter(|_| is_connected),
            nanoseconds,
        ) {
            (Some(heartbeat), Some(own)) => Some(heartbeat.min(own)),
            (heartbeat, own) => heartbeat.or(own),
        };
        hooks.sleep(0, Bell::new(self.bell, &[]), limit);
        // Relaxed: the caller's next look at the window starts with a barrier. A ring that comes
        // after that look finds the bell like this, and ends the next sleep.
        self.bell.store(Bell::ASLEEP, RELAXED);
    }

    /// Whether the agent has reported `Connected`, and has not found that connection ended since.
    pub fn is_connected(&self) -> bool {
        self.state == State::Connected
    }

    #[inline(always)]
    fn longest_frame(&self) -> usize {
        self.handshake.layout.geometry().max_frame()
    }

    #[inline(always)]
    fn check(&self, frame: &[u64]) -> Result<()> {
        Limit::Storage.admit(self.longest_frame(), size_of_val(frame))?;
        self.check_life()
    }

    #[inline(always)]
    fn check_life(&self) -> Result<()> {
        if self.handshake.life() == Life::Alive {
            Ok(())
        } else {
            Err(Error::PeerLost { rank: AGENT })
        }
    }

    #[inline(never)]
    fn step(&mut self, frame: &mut [u64]) -> Step {
        self.can_reply = false;
        match self.state {
            State::Connected => self.take_frame(frame).unwrap_or_else(|end| {
                self.end(end);
                Step::Again
            }),
            State::Ended(end) => {
                self.state = State::Starting;
                Step::Ended(end)
            }
            State::Starting | State::Meeting => self.meet(),
        }
    }

    /// Each connection has an epoch of the agent's to itself. So a host that is still there sees a
    /// restart, whatever ended the last connection, and needs to do nothing to get its agent back.
    #[inline(never)]
    fn meet(&mut self) -> Step {
        let (handshake, hooks) = (self.handshake, self.handshake.hooks);
        if self.state == State::Starting {
            self.state = State::Meeting;
            self.lanes.reset(hooks);
            handshake.announce();
        }
        // A host answers only an agent whose parameters it can work with.
        let Ok(host) = handshake.meet(|_| Ok(())) else { return Step::Idle };
        if !self.lanes.is_started(hooks, handshake.epoch(), host) {
            return Step::Idle;
        }
        handshake.conclude(host);
        self.lanes.start(hooks, handshake.epoch(), host);
        hooks.ring();
        (self.state, self.watchdog) = (State::Connected, Watchdog::new(hooks));
        Step::Connected
    }

    /// Beats, and gives the host's life. A host that has left may still have frames in the lanes.
    #[inline(never)]
    fn host_life(&mut self) -> Result<Life, End> {
        match self.handshake.poll().map(life_in) {
            None if self.watchdog.has_expired(self.handshake) => Err(Fault::Silent.into()),
            None => Ok(Life::Alive),
            // The host is alive in another session: it has restarted, or has given the agent up.
            Some(Life::Alive) => Err(End::Lost),
            Some(left) => Ok(left),
        }
    }

    #[inline(never)]
    fn end(&mut self, end: End) {
        // A host that resets may wipe the lanes, which is no fault.
        let is_reset = end != End::Finished && self.handshake.poll().is_some();
        self.state = State::Ended(if is_reset { End::Lost } else { end });
    }

    /// Replies go first, and a request waits until any reply to it would fit.
    #[inline(always)]
    fn take_frame(&mut self, frame: &mut [u64]) -> Result<Step, End> {
        let (life, hooks, longest) =
            (self.host_life()?, self.handshake.hooks, self.longest_frame());
        let lane = if self.lanes.has_frame(hooks, Lane::Reply)? {
            Lane::Reply
        } else if self.lanes.has_frame(hooks, Lane::Request)?
            && (life != Life::Alive || self.lanes.has_room(hooks, Lane::Reply, longest)?)
        {
            Lane::Request
        } else {
            return match life {
                Life::Alive => Ok(Step::Idle),
                Life::Finished => Err(End::Finished),
                Life::Lost => Err(End::Lost),
            };
        };
        let received = self.lanes.read(hooks, lane, |words, checksum| {
            copy::load_words(words, bytemuck::must_cast_slice_mut(frame), checksum)
        })?;
        self.release(lane, received);
        self.can_reply = lane == Lane::Request;
        self.dispatch(lane, Tag(received.tag), frame, received.len).ok_or(Fault::Corrupt.into())
    }

    #[inline(always)]
    fn release(&mut self, lane: Lane, frame: Received) {
        self.lanes.set_awake(self.handshake.hooks, true);
        if self.lanes.release(self.handshake.hooks, lane, frame) {
            self.notify();
        }
    }

    /// Follows a frame or a batch of credit.
    #[inline(never)]
    fn notify(&self) {
        if self.lanes.peer_may_sleep(self.handshake.hooks) {
            self.handshake.hooks.ring();
        }
    }

    /// Acts on a frame that is not for the program. `None` means that the frame makes no sense.
    #[inline(always)]
    fn dispatch(&mut self, lane: Lane, tag: Tag, frame: &[u64], len: usize) -> Option<Step> {
        let message = Step::Message { lane, tag, len };
        match (tag.protocol(), tag.kind(), lane) {
            (messages::PROTOCOL, REFUSAL, Lane::Reply) => Some(message),
            // The host's `finish` asks so, to learn that its earlier requests have been received.
            (messages::PROTOCOL, REFUSAL, Lane::Request) => {
                self.refuse_number(tag.number());
                Some(Step::Again)
            }
            (messages::PROTOCOL, kind, _) => {
                let (_, rest) = split(tag, frame, len)?;
                match self.serve.filter(|_| kind == LONG).map(|land| land(self, tag, rest)) {
                    Some(Err(refusal)) => {
                        self.send_refusal(refusal, tag.number());
                        // The error of a reply is the agent's to hear.
                        let tag =
                            Tag::new(messages::PROTOCOL, REFUSAL, refusal as u8, tag.number());
                        Some(if lane == Lane::Reply {
                            Step::Message { lane, tag, len }
                        } else {
                            Step::Again
                        })
                    }
                    _ => Some(message),
                }
            }
            // It answers a transfer that has been abandoned.
            (protocol::PROTOCOL, _, Lane::Reply) => Some(Step::Again),
            (protocol::PROTOCOL, kind, Lane::Request) => {
                let outcome = self.serve?(self, tag, bytemuck::must_cast_slice(frame).get(..len)?);
                Some(if kind == protocol::SIGNAL && outcome.is_ok() {
                    Step::Signal
                } else {
                    Step::Again
                })
            }
            _ => None,
        }
    }
}

#[inline(always)]
fn event_of(step: Step, frame: &[u64]) -> Result<Event<'_>> {
    Ok(match step {
        Step::Message { tag, .. } if tag.kind() == REFUSAL => {
            return Err(error_of(tag.count(), HOST, tag.number()));
        }
        Step::Message { lane, tag, len } => {
            Event::Message(Incoming::new(tag, lane == Lane::Request, frame, len))
        }
        Step::Ended(End::Lost) => Event::Disconnected(Error::PeerLost { rank: HOST }),
        Step::Ended(End::Finished) => Event::Disconnected(Error::PeerFinished { rank: HOST }),
        Step::Ended(End::Fault(fault)) => Event::Disconnected(fault.into()),
        Step::Signal => Event::Signal,
        Step::Connected | Step::Idle | Step::Again => Event::Connected,
    })
}
