//! The smallest side of a window: one context, straight on the handshake and the lanes.

mod incoming;
mod sending;
mod transfers;
mod window;

use core::ops::ControlFlow;

use self::incoming::after_args;
pub use self::incoming::{AgentPayload, Event, Incoming};
pub use self::window::{AgentSetup, AgentWindow};
use super::copy;
use super::format::{AGENT, HOST, parameter};
use super::handshake::{Handshake, life_in};
use super::heartbeat::{self, Watchdog};
use super::hooks::WindowHooks;
use super::lanes::{Fault, Format2, Lanes, Received, Written};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::frame::Tag;
use crate::error::{Error, Limit, Result};
use crate::protocol_set::Protocols;
use crate::protocols::messages::{self, REFUSAL, error_of};
use crate::protocols::transfers as protocol;
use crate::transport::Lane;
use crate::transport::bell::Bell;
use crate::transport::presence::Life;

/// Firmware's side of a window, with messages and, if it calls them, puts and gets.
///
/// It has no handlers and no tables: the program takes one [`Event`] at a time, and acts on it. The
/// window can be any memory, and the host is not trusted. Whatever ends a connection, the agent
/// reports it once, and connects again by itself.
// The fields of the hot path come first, where short instructions reach them.
#[repr(C)]
pub struct Agent<'s, H> {
    state: State,
    /// The last message was a request, and has had no reply. Its lane has room for any.
    can_reply: bool,
    /// A send or a transfer has slept since the last poll, and may have used up a request's ring.
    has_slept: bool,
    /// Frames since a poll last found none, up to 2.
    burst: u8,
    /// Counts the chunks that it has served, and wraps.
    served: u8,
    /// Of the message that was received last.
    tag: Tag,
    len: usize,
    handshake: &'s Handshake<'s, H>,
    /// They are in use while the state is `Connected`.
    lanes: Lanes<'s, Format2>,
    bell: &'s AtomicU32,
    /// Set by [`Agent::offer`], so that other firmware does not link it.
    serve: Option<Serve<'s, H>>,
    segment: &'s mut [u8],
    /// Numbers the agent's transfers, so that late answers to an earlier one are known.
    ticket: u32,
    watchdog: Watchdog,
}

/// Acts on a frame if that involves the agent's segment. It breaks if it is done with the frame.
type Serve<'s, H> = fn(&mut Agent<'s, H>, Lane, &[u8]) -> ControlFlow<Option<Found>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The agent has to take a new epoch.
    Starting,
    Meeting,
    Connected,
    /// The connection is over, and the program has yet to hear.
    Ended(End),
}

/// Why a connection has ended. It is flat, as a [`Fault`] inside it would cost flash.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Corrupt = Fault::Corrupt as isize,
    Damaged = Fault::Damaged as isize,
    Silent = Fault::Silent as isize,
    Lost,
    Finished,
}

impl End {
    /// For the agent's header: a [`Fault::code`], or a number past those.
    #[inline(always)]
    fn code(self) -> u32 {
        self as u32 + Fault::Corrupt.code()
    }
}

impl From<Fault> for End {
    #[inline(always)]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Corrupt => Self::Corrupt,
            Fault::Damaged => Self::Damaged,
            Fault::Silent => Self::Silent,
        }
    }
}

/// What a poll has found. It is one byte, where an [`Event`] is several words.
#[derive(Clone, Copy)]
enum Found {
    Nothing,
    /// The frame is in the program's buffer.
    Request,
    Reply,
    Refusal,
    Signal,
    Served,
    Connected,
    Ended(End),
    /// The agent itself has failed.
    Failure,
}

impl<'s, H: WindowHooks> Agent<'s, H> {
    /// Checks the window's set-up. The first receive announces the agent to its host.
    #[inline(always)]
    pub fn open(window: &'s AgentWindow<'s, H>) -> Result<Self> {
        let handshake = window.check()?;
        handshake.revive();
        // An earlier agent on this window may have offered a buffer.
        handshake.set_parameter(parameter::PROTOCOLS, Protocols::MESSAGES.bits());
        handshake.set_parameter(parameter::FAULT, 0);
        Ok(Self {
            state: State::Starting,
            can_reply: false,
            burst: 0,
            has_slept: false,
            served: 0,
            tag: Tag(0),
            len: 0,
            handshake,
            bell: &window.bell,
            serve: None,
            segment: &mut [],
            ticket: 0,
            watchdog: Watchdog::new(handshake.hooks),
            lanes: Lanes::new(
                handshake.layout.only_half_from(AGENT),
                handshake.layout.only_half_from(HOST),
                Format2,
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
        Limit::Storage.admit(self.longest_frame(), size_of_val(frame))?;
        loop {
            match self.poll(frame) {
                Found::Nothing => self.sleep(None),
                found => return self.event(found, frame),
            }
        }
    }

    /// As [`Agent::receive`], but never waits. Once it gives `None`, the host rings for whatever comes
    /// next. So the program can sleep in a way of its own, if that was its last call on the agent.
    #[inline(always)]
    pub fn try_receive<'f>(&mut self, frame: &'f mut [u64]) -> Result<Option<Event<'f>>> {
        Limit::Storage.admit(self.longest_frame(), size_of_val(frame))?;
        match self.poll(frame) {
            Found::Nothing => Ok(None),
            found => self.event(found, frame).map(Some),
        }
    }

    /// After [`Agent::try_receive`] has given `None`: sleeps until the host rings, for at most
    /// `nanoseconds` if given, and no longer than the heartbeats allow. It can return early.
    #[inline(always)]
    pub fn wait(&mut self, nanoseconds: Option<u64>) {
        if !self.has_slept {
            self.arm_and_sleep(nanoseconds);
        }
    }

    /// The wait of a send or a transfer, which takes no requests.
    #[inline(always)]
    fn wait_inside_call(&mut self) {
        self.has_slept = true;
        self.arm_and_sleep(None);
    }

    #[inline(always)]
    fn arm_and_sleep(&mut self, nanoseconds: Option<u64>) {
        // If the flag changes, what the host has written came without a ring, so the caller looks again.
        if self.lanes.arm(self.handshake.hooks) {
            self.sleep(nanoseconds);
        }
    }

    #[inline(always)]
    fn sleep(&self, nanoseconds: Option<u64>) {
        let is_connected = self.state == State::Connected;
        let limit = match (
            heartbeat::longest_sleep(self.handshake).filter(|_| is_connected),
            nanoseconds,
        ) {
            (Some(heartbeat), Some(own)) => Some(heartbeat.min(own)),
            (heartbeat, own) => heartbeat.or(own),
        };
        self.handshake.hooks.sleep(0, Bell::new(self.bell, &[]), limit);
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

    /// Unless it finds something, the host rings for whatever comes next.
    #[inline(never)]
    fn poll(&mut self, frame: &mut [u64]) -> Found {
        (self.can_reply, self.has_slept) = (false, false);
        while self.state == State::Connected {
            match self.take_frame(frame) {
                Ok(Some(found)) => return found,
                Ok(None) => {}
                Err(end) => self.end(end),
            }
        }
        self.reconnect()
    }

    /// Each connection has an epoch of the agent's to itself. So a host that is still there sees a
    /// restart, whatever ended the last connection, and needs to do nothing to get its agent back.
    #[inline(never)]
    fn reconnect(&mut self) -> Found {
        let (handshake, hooks) = (self.handshake, self.handshake.hooks);
        if handshake.life() != Life::Alive {
            return Found::Failure;
        }
        if self.state == State::Starting {
            self.state = State::Meeting;
            self.lanes.reset(hooks);
            handshake.announce();
        } else if let State::Ended(end) = self.state {
            // The next epoch's header tells a host that is still there why it saw a restart.
            handshake.set_parameter(parameter::FAULT, end.code());
            self.state = State::Starting;
            return Found::Ended(end);
        }
        // A host answers only an agent whose parameters it can work with.
        let Ok(host) = handshake.meet(|_| Ok(())) else { return Found::Nothing };
        if !self.lanes.is_started(hooks, handshake.epoch(), host) {
            return Found::Nothing;
        }
        handshake.conclude(host);
        self.lanes.start(hooks, handshake.epoch(), host);
        hooks.ring();
        (self.state, self.watchdog) = (State::Connected, Watchdog::new(hooks));
        Found::Connected
    }

    /// Beats, and gives the host's life. A host that has left may still have frames in the lanes.
    #[inline(always)]
    fn host_life(&mut self) -> Result<Life, End> {
        let handshake = self.handshake;
        let (state, is_silent) = self.watchdog.watch(
            handshake,
            #[inline(always)]
            || handshake.poll(),
        );
        match state.map(life_in) {
            None if is_silent => Err(Fault::Silent.into()),
            None => Ok(Life::Alive),
            // The host is alive in another session: it has restarted, or has given the agent up.
            Some(Life::Alive) => Err(End::Lost),
            Some(left) => Ok(left),
        }
    }

    #[inline(never)]
    fn end(&mut self, end: End) {
        // A host that resets may wipe the lanes, which is no fault.
        let is_reset = end != End::Finished && !self.handshake.is_in_session();
        self.can_reply = false;
        self.state = State::Ended(if is_reset { End::Lost } else { end });
    }

    /// The lane whose frame is next. Replies go first, and a request waits until any reply would fit.
    #[inline(always)]
    fn next_lane(&mut self, life: Life) -> Result<Option<Lane>, Fault> {
        let (lanes, hooks) = (&mut self.lanes, self.handshake.hooks);
        if lanes.has_frame(hooks, Lane::Reply)? {
            return Ok(Some(Lane::Reply));
        }
        if lanes.has_frame(hooks, Lane::Request)?
            && (life != Life::Alive || lanes.has_reply_room(hooks)?)
        {
            return Ok(Some(Lane::Request));
        }
        Ok(None)
    }

    /// `None` means that the caller has to look again.
    #[inline(always)]
    fn take_frame(&mut self, frame: &mut [u64]) -> Result<Option<Found>, End> {
        let (life, hooks) = (self.host_life()?, self.handshake.hooks);
        if self.burst == 1 {
            // A frame has probably come alone, and to ask for rings first saves a look at the lanes.
            self.lanes.arm(hooks);
        }
        let lane = loop {
            match (self.next_lane(life)?, life) {
                (Some(lane), _) => break lane,
                (None, Life::Finished) => return Err(End::Finished),
                (None, Life::Lost) => return Err(End::Lost),
                (None, _) if !self.lanes.arm(hooks) => {}
                (None, _) => {
                    self.burst = 0;
                    return Ok(Some(Found::Nothing));
                }
            }
        };
        let received = self.lanes.read(
            hooks,
            lane,
            #[inline(always)]
            |words, checksum| copy::load_pairs(words, frame, checksum),
        )?;
        self.release(lane, received);
        self.burst = 2.min(self.burst + 1);
        (self.tag, self.len) = (Tag(received.tag), received.len);
        self.can_reply = lane == Lane::Request && life == Life::Alive;
        Ok(self.dispatch(lane, frame)?)
    }

    #[inline(always)]
    fn release(&mut self, lane: Lane, frame: Received) {
        // The program may sleep until there is room, and no receive would notice credit for it.
        if !self.lanes.lacks_room() {
            self.lanes.disarm(self.handshake.hooks);
        }
        if self.lanes.release(self.handshake.hooks, lane, frame) {
            self.notify(Written::Credit);
        }
    }

    /// Follows a frame or a batch of credit.
    #[inline(never)]
    fn notify(&self, written: Written) {
        if self.lanes.must_ring(self.handshake.hooks, written) {
            self.handshake.hooks.ring();
        }
    }

    /// Acts on the frame that was received last, unless that is for the program.
    #[inline(always)]
    fn dispatch(&mut self, lane: Lane, frame: &[u64]) -> Result<Option<Found>, Fault> {
        let (tag, is_request) = (self.tag, lane == Lane::Request);
        let message = if is_request { Found::Request } else { Found::Reply };
        if tag.0 <= u16::MAX.into() {
            // A plain message without arguments has nothing more to check.
            return Ok(Some(message));
        }
        let bytes = after_args(tag, frame, self.len);
        if let (Some(serve), Some(bytes)) = (self.serve, bytes)
            && let ControlFlow::Break(found) = serve(self, lane, bytes)
        {
            return Ok(found);
        }
        match (tag.protocol(), tag.kind()) {
            (messages::PROTOCOL, REFUSAL) if is_request => {
                // The host's `finish` asks so, to learn that its earlier requests have been received.
                self.refuse_number(tag.number());
                Ok(None)
            }
            (messages::PROTOCOL, REFUSAL) => Ok(Some(Found::Refusal)),
            (messages::PROTOCOL, _) if bytes.is_some() => Ok(Some(message)),
            // It answers a transfer that has been abandoned.
            (protocol::PROTOCOL, _) if !is_request => Ok(None),
            _ => Err(Fault::Corrupt),
        }
    }

    #[inline(always)]
    fn event<'f>(&self, found: Found, frame: &'f [u64]) -> Result<Event<'f>> {
        let message =
            |is_request| Event::Message(Incoming::new(self.tag, is_request, frame, self.len));
        Ok(match found {
            Found::Request => message(true),
            Found::Reply => message(false),
            Found::Refusal => return Err(error_of(self.tag.count(), HOST, self.tag.number())),
            Found::Failure => return Err(Error::PeerLost { rank: AGENT }),
            Found::Ended(End::Lost) => Event::Disconnected(Error::PeerLost { rank: HOST }),
            Found::Ended(End::Finished) => Event::Disconnected(Error::PeerFinished { rank: HOST }),
            Found::Ended(End::Corrupt) => Event::Disconnected(Error::WindowCorrupt),
            Found::Ended(End::Damaged) => Event::Disconnected(Error::WindowDamaged),
            Found::Ended(End::Silent) => Event::Disconnected(Error::WindowSilent),
            Found::Signal => Event::Signal,
            Found::Served => Event::Served,
            Found::Connected | Found::Nothing => Event::Connected,
        })
    }
}
