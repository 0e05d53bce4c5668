//! What one half holds: its control line, and the fill of its two lanes.

use crate::blocks::sync::RELAXED;
use crate::transport::ring::{Consumer, Fill, SlotFields, Word};
use crate::window::checksum::Checksum;
use crate::window::format::control::{RECEIVER_EPOCH, SENDER_EPOCH, SLEEP_FLAG};
use crate::window::format::{OLDEST_FORMAT, SleepFlag};
use crate::window::memory::Half;

/// What a half's receiver has asked to be rung for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wakes {
    Nothing,
    Frames,
    FramesAndRoom,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaneDamage {
    /// The mark or the length in this frame's slot is none that a sender writes.
    Slot(u32),
    /// This frame fails its checksum.
    Checksum(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaneView {
    pub fill: Fill,
    pub damage: Option<LaneDamage>,
}

/// The lanes mean something only if both sides have started them for their present epochs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HalfView {
    /// The receiver's epoch and the sender's, for which the receiver has started its lanes.
    pub epochs: [u32; 2],
    pub wakes: Wakes,
    /// Requests, and replies.
    pub lanes: [LaneView; 2],
}

impl HalfView {
    pub(super) fn read(half: Half<'_>, format: u32) -> Self {
        let word = |at: usize| half.control()[at].load(RELAXED);
        let is_format_2 = format != OLDEST_FORMAT;
        Self {
            epochs: [word(RECEIVER_EPOCH), word(SENDER_EPOCH)],
            wakes: match word(SLEEP_FLAG) {
                flag if is_format_2 && flag == SleepFlag::Awake as u32 => Wakes::Nothing,
                flag if is_format_2 && flag == SleepFlag::Frames as u32 => Wakes::Frames,
                _ => Wakes::FramesAndRoom,
            },
            lanes: [0, 1].map(|lane| LaneView::read(&half.consumer(lane), is_format_2)),
        }
    }
}

impl LaneView {
    fn read(lane: &Consumer, is_format_2: bool) -> Self {
        let mut damage = None;
        let reserved = |fields: SlotFields| if is_format_2 { fields.len } else { fields.extra };
        let fill = lane.survey(reserved, |position, fields, words| {
            if is_format_2 && checksum(position, fields, words) != fields.extra {
                damage.get_or_insert(LaneDamage::Checksum(position));
            }
        });
        Self { fill, damage: damage.or(fill.corrupt_frame.map(LaneDamage::Slot)) }
    }
}

fn checksum(position: u32, SlotFields { len, tag, .. }: SlotFields, words: &[Word]) -> u32 {
    let words = words.iter().map(|word| word.load(RELAXED));
    words
        .enumerate()
        .fold(Checksum::new(position, tag, len), |sum, (at, word)| sum.add_at(at, word))
        .0
}
