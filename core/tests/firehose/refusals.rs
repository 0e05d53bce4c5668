//! What the cache refuses, and what it then says.

use std::fmt::Debug;
use std::mem::MaybeUninit;

use standpipe_core::firehose::{Budget, Firehose, Mode, Pinnable};
use standpipe_core::{Error, Limit, Result};

use crate::ledger::{FULL, Ledger, REFUSED};
use crate::rig::{HOLDERS, MODES, PAGE, budget, pages, room, touch, with_cache};

fn message(result: Result<impl Debug>) -> String {
    result.unwrap_err().to_string()
}

fn make(budget: Budget, holders: usize, storage: &mut [MaybeUninit<u8>]) -> Result<()> {
    Firehose::new(budget, holders, &Ledger::new(budget), storage).map(drop)
}

#[test]
fn held_pins_exhaust_the_bytes_or_the_regions() {
    for mode in MODES {
        for (budget, expected) in [
            (budget(mode, 2, 8), "all 128 bytes in the pin budget are in use"),
            (budget(mode, 8, 2), "all 2 regions in the pin budget are in use"),
        ] {
            with_cache(budget, |cache, holder, _| {
                let _held = [10..11, 20..21].map(|range| holder.pin(pages(range)).unwrap());
                assert_eq!(message(holder.pin(pages(30..31))), expected);
                assert_eq!(cache.usage().pinned, room(2, 2));
            });
        }
    }
}

#[test]
fn a_pin_that_can_never_fit_is_refused_without_evicting_or_polling() {
    let too_long = "320 is over the limit of 256 bytes in one pin, in whole pages \
                    (the budget's region_bytes)";
    let too_large = "192 is over the limit of 128 bytes in the pin budget";
    let too_many = "3 is over the limit of 2 regions in the pin budget";
    for (budget, len, expected) in [
        (budget(Mode::Regions, 8, 8), 5, too_long),
        (budget(Mode::Pages, 8, 8), 5, too_long),
        (budget(Mode::Regions, 2, 8), 3, too_large),
        (budget(Mode::Pages, 2, 8), 3, too_large),
        (budget(Mode::Pages, 8, 2), 3, too_many),
    ] {
        with_cache(budget, |cache, holder, _| {
            touch(holder, 1..2);
            let result = holder.pin_or_poll(pages(10..10 + len), || panic!("polled in vain"));
            assert_eq!(message(result), expected);
            assert_eq!(cache.usage().evictions, 0);
        });
    }
    with_cache(budget(Mode::Regions, 8, 0), |_, holder, _| {
        let expected = "1 is over the limit of 0 regions in the pin budget";
        assert_eq!(message(holder.pin(pages(10..11))), expected);
    });
}

#[test]
fn the_poll_hook_runs_until_there_is_room_or_it_gives_up() {
    for mode in MODES {
        with_cache(budget(mode, 1, 1), |_, holder, _| {
            let (mut held, mut polls) = (holder.pin(pages(10..11)).ok(), 0);
            let refused = holder.pin_or_poll(pages(20..21), || {
                polls += 1;
                polls < 3
            });
            assert!(matches!(refused, Err(Error::Exhausted { .. })) && polls == 3);
            let pin = holder.pin_or_poll(pages(20..21), || held.take().is_some());
            assert_eq!(pin.unwrap().key(), 2);
            assert!(holder.pin_or_poll(pages(30..31), || panic!("there is room")).is_ok());
        });
    }
}

#[test]
fn a_full_device_costs_idle_regions_and_a_refusal_costs_none() {
    for mode in MODES {
        with_cache(budget(mode, 8, 8), |_, holder, ledger| {
            ledger.books().room = Some(2);
            let _held = holder.pin(pages(10..11)).unwrap();
            ledger.books().script = vec![Ok(()), Err(REFUSED)];
            let expected = "the system refused to pin the memory, with error 12";
            assert_eq!(message(holder.pin(pages(20..21))), expected);
            touch(holder, 20..21);
            let _also_held = holder.pin(pages(30..31)).unwrap();
            assert_eq!(holder.pin(pages(40..41)).unwrap_err(), FULL);
            assert_eq!(ledger.pinned(), [10..11, 30..31]);
        });
        with_cache(budget(mode, 8, 8), |cache, holder, ledger| {
            touch(holder, 10..11);
            ledger.books().script = vec![Err(REFUSED)];
            assert_eq!(holder.pin(pages(20..21)).unwrap_err(), REFUSED);
            assert_eq!(cache.usage().pinned, room(1, 1));
        });
    }
}

#[test]
fn pins_of_several_pages_run_out_of_links_and_get_them_back() {
    with_cache(budget(Mode::Pages, 2, 2), |_, holder, _| {
        let mut held: Vec<_> = (0..4).map(|_| holder.pin(pages(10..12)).unwrap()).collect();
        assert!(holder.try_pin(pages(10..12)).is_none());
        assert_eq!(
            message(holder.pin(pages(10..12))),
            "all 4 further pages that pins can hold at once (twice the budget's regions) are in use"
        );
        held.clear();
        assert_eq!(touch(holder, 20..22), 20..22);
    });
}

#[test]
fn prepinning_names_its_own_allowance() {
    let mut budget = budget(Mode::Regions, 8, 8);
    budget.prepinned = room(4, 2);
    with_cache(budget, |cache, _, _| {
        let prepin = |range| cache.prepin(pages(range));
        let allowance = "in the budget's prepinned allowance";
        assert_eq!(
            message(prepin(0..5)),
            format!("320 is over the limit of 256 bytes {allowance}")
        );
        prepin(0..2).unwrap();
        assert_eq!(message(prepin(10..13)), format!("all 256 bytes {allowance} are in use"));
        prepin(10..11).unwrap();
        assert_eq!(message(prepin(20..21)), format!("all 2 regions {allowance} are in use"));
        assert_eq!(
            message(cache.prepin(Pinnable::once(&[0_u8]))),
            "the cache would not hear of that memory's end, so it cannot keep it pinned"
        );
    });
}

#[test]
fn holders_are_limited_and_a_pin_outlasts_its_holder() {
    with_cache(budget(Mode::Regions, 1, 1), |cache, holder, _| {
        let mut rest: Vec<_> = (1..HOLDERS).map(|_| cache.holder().unwrap()).collect();
        assert_eq!(message(cache.holder().map(drop)), "all 4 holders of the cache are in use");
        let pin = rest.pop().unwrap().pin(pages(10..11)).unwrap();
        assert!(cache.holder().unwrap().pin(pages(20..21)).is_err());
        holder.release(pin);
        assert!(cache.holder().unwrap().pin(pages(20..21)).is_ok());
    });
    let budget = budget(Mode::Regions, 1, 1);
    assert_eq!(Firehose::storage_bytes(&budget, 1025), 0);
    let expected = "1025 is over the limit of 1024 holders of the cache";
    assert_eq!(message(make(budget, 1025, &mut [])), expected);
}

#[test]
fn an_invalid_budget_is_named_and_needs_no_storage() {
    let refuses = |spoil: fn(&mut Budget), expected: &str| {
        let mut budget = budget(Mode::Regions, 8, 8);
        spoil(&mut budget);
        assert_eq!(Firehose::storage_bytes(&budget, 1), 0);
        assert_eq!(message(make(budget, 1, &mut [])), format!("invalid set-up: {expected}"));
    };
    let page = "the budget's page must be a power of two, from 64 bytes to 1 GiB";
    refuses(|it| it.page = 0, page);
    refuses(|it| it.page = 32, page);
    refuses(|it| it.page = 96, page);
    refuses(|it| it.page = 1 << 31, page);
    let region = "the budget's region_bytes must be a positive multiple of its page";
    refuses(|it| it.region_bytes = 0, region);
    refuses(|it| it.region_bytes = PAGE + 1, region);
    let count = "a budget has at most 4194304 regions and buffers, or 65536 with 32-bit addresses";
    refuses(|it| it.peers.regions = usize::MAX, count);
    refuses(|it| it.buffers = (1 << 22) + 1, count);
    refuses(|it| it.prepinned.bytes = usize::MAX, "the budget does not fit the address space");
    refuses(|it| it.key_bytes = 4097, "the budget's key_bytes must be at most 4096");
}

#[test]
fn storage_bytes_is_enough_at_any_alignment_and_less_is_refused() {
    for (mode, regions) in MODES.into_iter().flat_map(|mode| [0, 1, 33].map(|it| (mode, it))) {
        let mut budget = budget(mode, 4 * regions, regions).shared();
        (budget.prepinned, budget.buffers) = (room(regions, regions), regions);
        let needed = Firehose::storage_bytes(&budget, 3);
        let mut storage = vec![MaybeUninit::new(0xFF); needed + 128];
        for offset in 0..128 {
            assert_eq!(make(budget, 3, &mut storage[offset..][..needed]), Ok(()));
        }
        let short = Error::OverLimit { limit: Limit::Storage, asked: needed, most: needed - 1 };
        assert_eq!(make(budget, 3, &mut storage[..needed - 1]), Err(short));
    }
}
