//! The cells of small collectives: their turns, their reuse by another team, and a sleeping reader.

use std::rc::Rc;

use standpipe_core::internal::cells::{Cell, CellLayout, CellWriter, HEADER_WORDS, Sequence};
use standpipe_core::internal::sync::{AtomicU32, RELAXED};
use standpipe_loom_tests::zeroed;

use crate::support::explore::{explore, race, spin};
use crate::support::network::with_endpoints;
use crate::support::plain::read_plainly;

const LAYOUT: CellLayout = CellLayout { cells: 1, room: 128 };
const INLINE: usize = 4;
const IN_AREA: usize = 128;

fn cell(block: &[AtomicU32]) -> Cell<'_> {
    LAYOUT.cell(block, 0).unwrap()
}

fn value(Sequence { identity, round }: Sequence) -> u32 {
    100 * identity + round
}

fn post(writer: &mut CellWriter<'_>, sequence: Sequence, len: usize) -> bool {
    let value = value(sequence);
    writer.post(sequence, |_| value, len, |data| data[0].store(value, RELAXED))
}

/// Returns `None` if the message has yet to come.
fn check(cell: Cell<'_>, sequence: Sequence) -> Option<()> {
    let posted = cell.look(sequence).ok()?;
    assert_eq!(read_plainly(&posted.data().unwrap()[0]), value(sequence));
    assert_eq!([posted.header(0), posted.header(HEADER_WORDS - 1)], [value(sequence); 2]);
    Some(())
}

/// The fifth round overwrites the first.
#[test]
fn two_members_reuse_their_turns_without_credit() {
    explore(1, || {
        let blocks: [Vec<AtomicU32>; 2] = [(); 2].map(|()| zeroed(LAYOUT.words()));
        let member = |rank: usize| {
            let mut writer = CellWriter::new(cell(&blocks[rank]));
            for round in 1..=5 {
                let sequence = Sequence { identity: 0, round };
                assert!(post(&mut writer, sequence, [INLINE, IN_AREA][rank]));
                spin(|| check(cell(&blocks[1 - rank]), sequence));
            }
        };
        race([&mut || member(0), &mut || member(1)]);
    });
}

/// The two teams' rounds have the same number, and the new reader looks all along.
#[test]
fn a_new_team_takes_a_cell_once_the_old_reader_has_passed() {
    explore(2, || {
        let [own, old_readers]: [Vec<AtomicU32>; 2] = [(); 2].map(|()| zeroed(LAYOUT.words()));
        let (mut writer, progress) =
            (CellWriter::new(cell(&own)), LAYOUT.progress(&old_readers).unwrap());
        let [old, new] = [1, 2].map(|identity| Sequence { identity, round: 1 });
        assert!(post(&mut writer, old, INLINE));
        race([
            &mut || {
                spin(|| progress.has_reached(old).then_some(()));
                assert!(post(&mut writer, new, INLINE));
            },
            &mut || {
                check(cell(&own), old).unwrap();
                progress.publish(old);
            },
            &mut || _ = check(cell(&own), new),
        ]);
        check(cell(&own), new).unwrap();
    });
}

fn a_post_wakes_its_reader(has_barrier: bool) {
    explore(3, move || {
        // Leaked, as the engines keep a word of it.
        let cell = cell(zeroed(LAYOUT.words()).leak());
        let sequence = Sequence { identity: 0, round: 1 };
        with_endpoints(2, [has_barrier; 2], |[mut sleeper, mut peer]| {
            sleeper.watch(1);
            // As a team does, the reader looks again only when a poll reaches the protocols.
            let has_come = Rc::new(std::cell::Cell::new(false));
            let (found, unchanged) = (has_come.clone(), cell.look(sequence).err().unwrap());
            sleeper.pending_work = Box::new(move || {
                found.set(check(cell, sequence).is_some());
                found.get().into()
            });
            race([
                &mut || {
                    sleeper.wait_for(|own| {
                        own.watch_word(unchanged);
                        has_come.get()
                    });
                },
                &mut || {
                    let mut writer = CellWriter::new(cell);
                    assert!(peer.wire.write_words(0, |_| post(&mut writer, sequence, INLINE)));
                },
            ]);
        });
    });
}

#[test]
fn a_post_wakes_its_reader_with_the_barrier() {
    a_post_wakes_its_reader(true);
}

#[test]
fn a_post_wakes_its_reader_with_fences() {
    a_post_wakes_its_reader(false);
}
