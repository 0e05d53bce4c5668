//! Numbered frames whose last word is a checksum of their tag, length and first word.

use standpipe_core::internal::ring::{Consumer, Producer};
use standpipe_core::internal::sync::RELAXED;
use standpipe_loom_tests::receive;

use super::plain::read_plainly;

pub const INLINE: usize = 8;

fn checksum(tag: u32, words: usize, first: u32) -> u32 {
    (tag ^ first.rotate_left(8)).wrapping_mul(0x9e37_79b9) ^ words as u32
}

pub fn try_send(producer: &mut Producer, number: u32, len: usize) -> Option<()> {
    let vacancy = producer.reserve(len)?;
    let words = vacancy.words();
    words[0].store(!number, RELAXED);
    words[words.len() - 1].store(checksum(number, words.len(), !number), RELAXED);
    vacancy.publish(number, len);
    Some(())
}

/// The next frame's number, and whether credit went back.
pub fn try_receive(consumer: &mut Consumer) -> Option<(u32, bool)> {
    let mut number = 0;
    let credited = receive(consumer, |tag, words| {
        let [first, .., last] = words else { panic!("a stale length") };
        let expected = checksum(tag, words.len(), read_plainly(first));
        assert_eq!(read_plainly(last), expected, "a stale or torn frame");
        number = tag;
    })?;
    Some((number, credited))
}
