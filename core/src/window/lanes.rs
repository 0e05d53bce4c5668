//! The four lanes between two endpoints: frames in and out, with cache maintenance and checksums.
//!
//! To start lanes afresh, each endpoint clears the words that it writes, and then *acknowledges*
//! both epochs in its control line. Neither uses a lane before the other has done so. So no word has
//! two writers, even across a reset.
//!
//! The control line also has the endpoint's sleep flag. A sleeper stores it and then looks at its
//! lanes; a sender publishes and then reads it. Each has a full barrier in between, so one of the two
//! sees the other.

use core::cmp::Ordering;

use super::access::Access;
use super::checksum::Checksum;
use super::format::SleepFlag;
use super::format::control::{RECEIVER_EPOCH, SENDER_EPOCH, SLEEP_FLAG};
use super::hooks::{clean, clean_line, invalidate, invalidate_line};
use super::memory::{Half, LaneEnd};
use crate::blocks::sync::RELAXED;
use crate::error::Error;
use crate::transport::Lane;
use crate::transport::ring::{Consumer, Line, Producer, SlotFields, Word};

/// Why a side gives its peer up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Corrupt,
    Damaged,
    Silent,
}

impl Fault {
    /// Its number in an agent's header. Any other number there means no fault.
    #[inline(always)]
    pub fn code(self) -> u32 {
        self as u32 + 1
    }

    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Corrupt, Self::Damaged, Self::Silent].into_iter().find(|it| it.code() == code)
    }
}

impl From<Fault> for Error {
    #[inline(always)]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Corrupt => Self::WindowCorrupt,
            Fault::Damaged => Self::WindowDamaged,
            Fault::Silent => Self::WindowSilent,
        }
    }
}

/// Writes the control line of the half that an endpoint receives on. Zeroes acknowledge nothing.
#[inline(never)]
pub fn acknowledge(hooks: &(impl Access + ?Sized), control: &Line, own: u32, peer: u32) {
    // Relaxed: the cleared words have been cleaned, with a barrier.
    control[SLEEP_FLAG].store(SleepFlag::Everything as u32, RELAXED);
    control[RECEIVER_EPOCH].store(own, RELAXED);
    control[SENDER_EPOCH].store(peer, RELAXED);
    clean_line(hooks, control);
}

/// Whether the receiver of a half has started its lanes for these epochs.
#[inline(always)]
pub fn is_acknowledged(
    hooks: &(impl Access + ?Sized),
    control: &Line,
    sender: u32,
    receiver: u32,
) -> bool {
    invalidate_line(hooks, control);
    // Relaxed: each later look at the peer's words has a barrier of its own.
    control[RECEIVER_EPOCH].load(RELAXED) == receiver
        && control[SENDER_EPOCH].load(RELAXED) == sender
}

/// What a side has written for its peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Frame,
    Credit,
}

/// A frame that has been copied out and checked, and is still in its lane.
#[derive(Clone, Copy)]
pub struct Received {
    pub tag: u32,
    pub len: usize,
    area_end: u32,
}

/// Whether lanes are of format 2, which has checksums and sleep flags.
pub trait Format: Copy {
    fn is_2(self) -> bool;
}

impl Format for bool {
    #[inline(always)]
    fn is_2(self) -> bool {
        self
    }
}

/// For a side that speaks no other format, and so need not link it.
#[derive(Clone, Copy)]
pub struct Format2;

impl Format for Format2 {
    #[inline(always)]
    fn is_2(self) -> bool {
        true
    }
}

/// One endpoint's side of a pair.
#[repr(C)]
pub struct Lanes<'s, F = bool> {
    format: F,
    flag: SleepFlag,
    /// The last call of `has_room` found none, so its caller may be waiting for credit.
    lacks_room: bool,
    own_control: &'s Line,
    peer_control: &'s Line,
    outgoing: [LaneEnd<'s, Producer>; 2],
    incoming: [LaneEnd<'s, Consumer>; 2],
}

impl<'s, F: Format> Lanes<'s, F> {
    /// It touches nothing.
    #[inline(always)]
    pub fn new(outgoing: Half<'s>, incoming: Half<'s>, format: F) -> Self {
        Self {
            format,
            flag: SleepFlag::Everything,
            lacks_room: false,
            own_control: incoming.control(),
            peer_control: outgoing.control(),
            outgoing: [outgoing.producer(0), outgoing.producer(1)],
            incoming: [incoming.consumer(0), incoming.consumer(1)],
        }
    }

    /// Makes the lanes as new, and withdraws this endpoint's acknowledgement of any epochs.
    #[inline(always)]
    pub fn reset(&mut self, hooks: &(impl Access + ?Sized)) {
        for lane in 0..2 {
            self.outgoing[lane].rewind();
            self.incoming[lane].rewind();
        }
        (self.flag, self.lacks_room) = (SleepFlag::Everything, false);
        acknowledge(hooks, self.own_control, 0, 0);
    }

    /// Clears this endpoint's words of new lanes, and acknowledges the epochs. A ring follows.
    #[inline(always)]
    pub fn start(&mut self, hooks: &(impl Access + ?Sized), own: u32, peer: u32) {
        for lane in 0..2 {
            self.outgoing[lane].clear(|slot| clean_line(hooks, slot));
            self.incoming[lane].write_credit();
            clean_line(hooks, self.incoming[lane].credit());
        }
        acknowledge(hooks, self.own_control, own, peer);
    }

    /// Whether the peer has started its side of the lanes for these epochs.
    pub fn is_started(&self, hooks: &(impl Access + ?Sized), own: u32, peer: u32) -> bool {
        is_acknowledged(hooks, self.peer_control, own, peer)
    }

    #[inline]
    fn set_flag(&mut self, hooks: &(impl Access + ?Sized), flag: SleepFlag) {
        self.flag = flag;
        // Relaxed: the barrier that follows has its partner in `peer_flag`.
        self.own_control[SLEEP_FLAG].store(flag as u32, RELAXED);
        clean_line(hooks, self.own_control);
        hooks.end_stores();
    }

    #[inline(always)]
    pub fn lacks_room(&self) -> bool {
        self.lacks_room
    }

    /// Stops the peer's rings, until [`Lanes::arm`].
    #[inline(always)]
    pub fn disarm(&mut self, hooks: &(impl Access + ?Sized)) {
        if self.format.is_2() && self.flag != SleepFlag::Awake {
            self.set_flag(hooks, SleepFlag::Awake);
        }
    }

    /// Has the peer ring again, and returns whether it already did. If not, the endpoint looks at
    /// all that it waits for once more before it sleeps.
    #[inline(always)]
    pub fn arm(&mut self, hooks: &(impl Access + ?Sized)) -> bool {
        let was_armed = self.flag != SleepFlag::Awake;
        if !was_armed {
            self.set_flag(
                hooks,
                if self.lacks_room { SleepFlag::Everything } else { SleepFlag::Frames },
            );
        }
        was_armed
    }

    #[inline(always)]
    pub fn peer_flag(&self, hooks: &(impl Access + ?Sized)) -> u32 {
        invalidate_line(hooks, self.peer_control);
        // Relaxed: the barrier before it has its partner in `set_flag`.
        self.peer_control[SLEEP_FLAG].load(RELAXED)
    }

    /// After this side has written a frame or a batch of credit: whether the peer has to be rung.
    #[inline(always)]
    pub fn must_ring(&self, hooks: &(impl Access + ?Sized), written: Written) -> bool {
        hooks.end_stores();
        if !self.format.is_2() {
            return true;
        }
        let flag = self.peer_flag(hooks);
        flag != SleepFlag::Awake as u32
            && (flag != SleepFlag::Frames as u32 || written == Written::Frame)
    }

    /// Reads the credit only if the credit that was read last is not enough. If there is still no
    /// room, an armed endpoint is rung for the next credit.
    #[inline(always)]
    fn has_room_up_to(
        &mut self,
        hooks: &(impl Access + ?Sized),
        lane: Lane,
        area_end: u32,
    ) -> Result<bool, Fault> {
        let mut has_read = false;
        while !self.outgoing[lane as usize].knows_of_room(area_end) {
            if has_read {
                if self.flag != SleepFlag::Frames {
                    return Ok(false);
                }
                self.set_flag(hooks, SleepFlag::Everything);
            }
            let producer = &mut *self.outgoing[lane as usize];
            invalidate_line(hooks, producer.credit());
            producer.read_credit();
            // The peer's reads of the freed slots end before this side overwrites them.
            hooks.end_loads();
            if !producer.has_sound_credit() {
                return Err(Fault::Corrupt);
            }
            has_read = true;
        }
        Ok(true)
    }

    /// Whether a frame of `len` bytes fits now.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn has_room(
        &mut self,
        hooks: &(impl Access + ?Sized),
        lane: Lane,
        len: usize,
    ) -> Result<bool, Fault> {
        let Some(extent) = self.outgoing[lane as usize].extent(len as u32) else {
            return Ok(false);
        };
        self.lacks_room = !self.has_room_up_to(hooks, lane, extent.area_end)?;
        Ok(!self.lacks_room)
    }

    /// Whether a reply of any length fits now.
    #[inline(always)]
    pub fn has_reply_room(&mut self, hooks: &(impl Access + ?Sized)) -> Result<bool, Fault> {
        let area_end = self.outgoing[Lane::Reply as usize].end_of_any_frame();
        self.has_room_up_to(hooks, Lane::Reply, area_end)
    }

    /// Sends a frame for which [`Lanes::has_room`] has said yes. `fill` stores every word of the
    /// payload, and adds each to the checksum.
    #[inline(always)]
    pub fn send(
        &mut self,
        hooks: &(impl Access + ?Sized),
        lane: Lane,
        tag: u32,
        len: usize,
        fill: impl FnOnce(&[Word], Checksum) -> Checksum,
    ) {
        let (producer, len) = (&mut *self.outgoing[lane as usize], len as u32);
        let Some(extent) = producer.extent(len) else { return };
        let Checksum(sum) = fill(extent.words, Checksum::new(producer.position(), tag, len));
        if !extent.lines.is_empty() {
            clean(hooks, extent.lines);
        }
        let fields = SlotFields { len, tag, extra: if self.format.is_2() { sum } else { len } };
        // A line need not be written back all at once, so the mark goes in a write-back of its own.
        producer.publish(fields, extent.area_end, |slot| clean_line(hooks, slot));
    }

    /// Whether a lane's next frame is there.
    #[inline(always)]
    pub fn has_frame(&self, hooks: &(impl Access + ?Sized), lane: Lane) -> Result<bool, Fault> {
        let consumer = &*self.incoming[lane as usize];
        invalidate_line(hooks, consumer.slot());
        consumer.is_ready_or_corrupt().map_err(|_| Fault::Corrupt)
    }

    /// Copies out and checks the frame for which [`Lanes::has_frame`] has said yes. `copy` loads each
    /// word of the payload once, and adds it to the checksum.
    #[inline(always)]
    pub fn read(
        &self,
        hooks: &(impl Access + ?Sized),
        lane: Lane,
        copy: impl FnOnce(&[Word], Checksum) -> Checksum,
    ) -> Result<Received, Fault> {
        let consumer = &*self.incoming[lane as usize];
        // The rest of the slot may have been fetched before its mark.
        invalidate_line(hooks, consumer.slot());
        let SlotFields { len, tag, extra } = consumer.fields();
        let reserved = if self.format.is_2() { len } else { extra };
        let extent = consumer.extent(reserved).ok_or(Fault::Corrupt)?;
        let words = match len.cmp(&reserved) {
            Ordering::Equal => extent.words,
            Ordering::Less => extent.words.get(..len.div_ceil(4) as usize).unwrap_or_default(),
            Ordering::Greater => return Err(Fault::Corrupt),
        };
        if !extent.lines.is_empty() {
            invalidate(hooks, extent.lines);
        }
        let Checksum(sum) = copy(words, Checksum::new(consumer.position(), tag, len));
        if self.format.is_2() {
            if sum != extra {
                return Err(Fault::Damaged);
            }
        } else if !self.has_frame(hooks, lane)? {
            // A peer that resets may wipe the window, and the mark goes before the payload.
            return Err(Fault::Corrupt);
        }
        Ok(Received { tag, len: len as usize, area_end: extent.area_end })
    }

    /// Frees a frame's room, and returns whether a batch of credit went back to the peer.
    #[inline(always)]
    pub fn release(&mut self, hooks: &(impl Access + ?Sized), lane: Lane, frame: Received) -> bool {
        let consumer = &mut *self.incoming[lane as usize];
        // This side's reads of the frame end before the peer can hear that its room is free.
        hooks.end_loads();
        let has_credited = consumer.release_to(frame.area_end);
        if has_credited {
            clean_line(hooks, consumer.credit());
        }
        has_credited
    }
}
