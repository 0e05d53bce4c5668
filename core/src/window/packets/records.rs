//! Puts runs of a window's words in a packet, and stores those of a packet that has arrived.

use core::num::Wrapping;

use super::LinkMemory;
use super::changes::{Changes, Words};
use crate::blocks::sync::{AtomicU32, RELEASE};

type PacketWord = [u8; 4];

/// Fills the front of `room` with records, and returns the words that are left.
#[inline(always)]
pub fn pack(
    changes: &mut Changes,
    (window, rank): (&impl LinkMemory, usize),
    mut room: &mut [PacketWord],
) -> usize {
    loop {
        let left = room.len();
        let [place, count, rest @ ..] = room else { return left };
        let Some(run) = changes.take(window, rank, rest.len()) else { return left };
        let Some((words, rest)) = rest.split_at_mut_checked(run.count as usize) else {
            return left;
        };
        (*place, *count) = (run.to.0.to_le_bytes(), run.count.to_le_bytes());
        for (at, word) in words.iter_mut().enumerate() {
            *word = window.load(run.from + Wrapping(at as u32)).0.to_le_bytes();
        }
        room = rest;
    }
}

/// Stores each record. It fails at one that leaves the window or the packet.
#[inline(always)]
pub fn unpack(mut records: &[PacketWord], window: &[AtomicU32]) -> Option<()> {
    while let [place, count, rest @ ..] = records {
        let (words, rest) = rest.split_at_checked(u32::from_le_bytes(*count) as usize)?;
        let to = window.get(u32::from_le_bytes(*place) as usize..)?.get(..words.len())?;
        for at in (0..words.len()).rev() {
            // Releases the words after it, to the barrier that follows the window's own load.
            to[at].store(u32::from_le_bytes(words[at]), RELEASE);
        }
        records = rest;
    }
    records.is_empty().then_some(())
}
