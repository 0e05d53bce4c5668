//! Puts the slots of a log ring together again, and counts those that are missing.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use standpipe_core::internal::window_view::{LogRing, SLOT_BYTES, Slot, is_newer};

use super::text::{counted, printable};

/// How long a missing slot holds later ones back. Its writer may only have been interrupted.
const PATIENCE: Duration = Duration::from_millis(250);
/// A longer entry comes in parts, so that an agent cannot use up its reader's memory.
const LONGEST_ENTRY: usize = 64 << 10;

/// One thing in an agent's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogEntry {
    /// Text, whose control characters are escaped, but for tabs and newlines.
    Text(String),
    /// One encoded defmt frame.
    Defmt(Vec<u8>),
    /// Slots of the ring that were overwritten before they were read, or were never finished.
    Lost {
        /// Each held up to 52 bytes of one entry.
        slots: u64,
    },
}

impl fmt::Display for LogEntry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Defmt(frame) => {
                write!(formatter, "[a defmt frame of {}]", counted(frame.len() as u64, "byte"))
            }
            &Self::Lost { slots } => {
                let (slots, bytes) =
                    (counted(slots, "slot"), slots.saturating_mul(SLOT_BYTES as u64));
                write!(formatter, "[lost here: {slots} of the log, with up to {bytes} bytes]")
            }
        }
    }
}

/// The start of an entry.
#[derive(Default)]
struct Unfinished {
    bytes: Vec<u8>,
    slots: u64,
}

#[derive(Default)]
pub struct LogReader {
    /// The number of the next slot to read.
    next: u32,
    /// The slot that was read last, by which a wipe shows.
    last: Option<Slot>,
    /// By the number of each one's last slot.
    unfinished: HashMap<u32, Unfinished>,
    /// When a slot was first missed, and the newest at that time.
    gap: Option<(Instant, u32)>,
    entries: Vec<LogEntry>,
}

impl LogReader {
    /// Gives what is new. With `is_final`, it waits for nothing that is missing.
    pub fn read(&mut self, ring: LogRing<'_>, is_final: bool) -> Vec<LogEntry> {
        if let Some(newest) = ring.newest() {
            if self.last.is_some_and(|last| has_been_wiped(ring, last, newest)) {
                self.drop_unfinished(|_| true);
                (self.next, self.last, self.gap) = (0, None, None);
            }
            self.read_up_to(ring, newest, is_final);
        }
        let next = self.next;
        self.drop_unfinished(|last| is_final || next.wrapping_sub(last) > ring.slots());
        mem::take(&mut self.entries)
    }

    fn read_up_to(&mut self, ring: LogRing<'_>, newest: u32, is_final: bool) {
        let end = newest.wrapping_add(1);
        if self.last.is_some() && is_newer(self.next, end) {
            // The newest slot has been damaged since it was read.
            return;
        }
        if self.last.is_none()
            && self.next == 0
            && end < ring.slots()
            && ring.read(u32::MAX).is_some()
        {
            // The numbers have just wrapped, so the ring starts before zero.
            self.next = end.wrapping_sub(ring.slots());
        }
        let overwritten = end.wrapping_sub(self.next).saturating_sub(ring.slots());
        self.note_lost(overwritten.into());
        self.next = self.next.wrapping_add(overwritten);
        while self.next != end {
            match ring.read(self.next) {
                Some(slot) => self.take(slot),
                None if is_final || ring.is_overwritten(self.next) || self.has_waited(newest) => {
                    self.note_lost(1)
                }
                None => return,
            }
            self.next = self.next.wrapping_add(1);
        }
    }

    /// Whether the next slot has been missing for too long. All that were missing at once share a wait.
    fn has_waited(&mut self, newest: u32) -> bool {
        self.gap.take_if(|&mut (_, newest_then)| is_newer(self.next, newest_then));
        self.gap.get_or_insert_with(|| (Instant::now(), newest)).0.elapsed() >= PATIENCE
    }

    fn take(&mut self, slot: Slot) {
        self.last = Some(slot);
        let start = match slot.distance {
            0 => Some(Unfinished::default()),
            distance => self.unfinished.remove(&slot.number.wrapping_sub(distance.into())),
        };
        let Some(mut entry) = start else { return self.note_lost(1) };
        entry.bytes.extend(slot.bytes());
        entry.slots += 1;
        if !slot.is_continued || entry.bytes.len() >= LONGEST_ENTRY {
            let Unfinished { bytes, .. } = mem::take(&mut entry);
            self.entries.push(match slot.is_defmt {
                true => LogEntry::Defmt(bytes),
                false => LogEntry::Text(printable(&bytes)),
            });
        }
        if slot.is_continued {
            self.unfinished.insert(slot.number, entry);
        }
    }

    fn drop_unfinished(&mut self, is_stale: impl Fn(u32) -> bool) {
        let stale = self.unfinished.extract_if(|&last, _| is_stale(last));
        let slots = stale.map(|(_, entry)| entry.slots).sum();
        self.note_lost(slots);
    }

    fn note_lost(&mut self, slots: u64) {
        match self.entries.last_mut() {
            Some(LogEntry::Lost { slots: earlier }) => *earlier += slots,
            _ if slots != 0 => self.entries.push(LogEntry::Lost { slots }),
            _ => {}
        }
    }
}

/// Whether the ring has been started anew since `last` was read from it.
fn has_been_wiped(ring: LogRing<'_>, last: Slot, newest: u32) -> bool {
    match ring.read(last.number) {
        Some(slot) => slot != last,
        // If the slot before the last is the newest now, only the last has been damaged.
        None => is_newer(last.number, newest.wrapping_add(1)),
    }
}
