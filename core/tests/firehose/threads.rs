//! Real threads that pin, hand pins to each other, move and invalidate in one small cache.

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use standpipe_core::Error;
use standpipe_core::firehose::{Amount, Firehose, Key, Mode, Pin, Region};
use standpipe_core::internal::{Granting, Payer};

use crate::ledger::{Ledger, amount};
use crate::rig::{HOLDERS, MODES, PAGE, budget, invalidate, pages, pages_of, room, with_cache};

const STEPS: usize = 40_000;
/// Each thread alone pins and invalidates one island, and all share another.
const ISLAND: usize = 12;

fn island(number: usize) -> Range<usize> {
    100 * (number + 1)..100 * (number + 1) + ISLAND
}

fn check_held(ledger: &Ledger, mode: Mode, region: Region, key: Key) {
    let (books, held) = (ledger.books(), pages_of(region));
    for page in held.clone() {
        let has_key = mode == Mode::Regions || page == held.start;
        let mut entries = books.entries.iter().filter(|entry| !has_key || entry.key == key);
        assert!(entries.any(|entry| entry.pages.contains(&page)), "{held:?} is held but unpinned");
    }
}

fn work<'f>(cache: &'f Firehose<'f>, ledger: &Ledger, mailbox: &Mutex<Option<Pin<'f>>>, me: usize) {
    let (mut holder, mut random) = (cache.holder().unwrap(), Rng::with_seed(me as u64));
    let check = |(region, key)| check_held(ledger, cache.budget().mode, region, key);
    // No pin of this thread's island may have a key from before its last invalidation.
    let mut last_old_key = 0;
    for _ in 0..STEPS {
        let number = if random.bool() { me } else { 0 };
        let first = random.usize(island(number).start..island(number).end - 2);
        let wanted = first..first + random.usize(1..=3);
        match random.u8(..16) {
            0 => {
                last_old_key = ledger.books().pins.len();
                invalidate(cache, island(me));
            }
            1 => invalidate(cache, wanted),
            2 => cache.reap(),
            3 => {
                let Ok(holds) = holder.acquire(pages(wanted), Payer::Peers) else { continue };
                let mut slots = Vec::new();
                holder.grant(holds, |slot| slots.push(slot));
                for slot in slots {
                    check(cache.entry(slot));
                    holder.ungrant(slot);
                }
                cache.trim();
            }
            kind => {
                let pin = match holder.pin(pages(wanted.clone())) {
                    Err(Error::Exhausted { .. }) => holder.try_pin_partial(pages(wanted)),
                    result => result.map(Some).unwrap().inspect(|pin| {
                        let held = pages_of(pin.region());
                        assert!(held.start <= wanted.start && wanted.end <= held.end);
                    }),
                };
                let Some(pin) = pin else { continue };
                assert!(number != me || pin.key() > last_old_key, "a hit after the invalidation");
                let pin = if kind < 8 { mailbox.lock().unwrap().replace(pin) } else { Some(pin) };
                pin.iter().for_each(|pin| check((pin.region(), pin.key())));
                if random.bool() {
                    holder.release_all(pin);
                }
            }
        }
    }
}

#[test]
fn threads_never_lose_a_held_region_or_pass_the_budget() {
    for mode in MODES {
        let mut budget = budget(mode, 12, if mode == Mode::Pages { 12 } else { 4 });
        budget.peers = room(4, 3);
        with_cache(budget, |cache, _, ledger| {
            let mailbox = &Mutex::new(None);
            thread::scope(|scope| {
                (1..HOLDERS)
                    .for_each(|me| _ = scope.spawn(move || work(cache, ledger, mailbox, me)));
            });
            mailbox.lock().unwrap().take();

            let usage = cache.usage();
            assert_eq!(usage.pinned, amount(&ledger.books().entries));
            assert_eq!((usage.granted, usage.pins), (Amount::default(), ledger.pins().len()));
            assert!(usage.evictions > STEPS / 10);
            let is_within = |pin: &Range<usize>| pin.end <= island(pin.start / 100 - 1).end;
            assert!(ledger.pins().iter().all(is_within), "pinned what nobody asked for");
            invalidate(cache, 0..usize::MAX / PAGE);
            cache.reap();
            assert_eq!(ledger.pinned(), [], "a hold or a claim was leaked");
        });
    }
}
