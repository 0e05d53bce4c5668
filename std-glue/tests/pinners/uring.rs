//! `UringBuffers`, with data that the kernel moves through its keys.

use std::thread;

use standpipe::firehose::{Mode, Pinnable};
use standpipe::{Error, Limit};

use crate::support::*;

#[test]
fn eight_regions_serve_ten_thousand_buffers() {
    const BUFFERS: usize = 10_000;
    in_own_process(|| {
        let (ring, budget) = (Ring::new(), budget(Mode::Regions, 64, 8));
        let (buffers, before) = (ring.buffers(&budget), registered_bytes());
        let firehose = cache(budget, &buffers);
        let mut holder = firehose.holder().unwrap();
        let all = Vec::from_iter((0..BUFFERS).map(|_| firehose.buffer(Mapping::new(1))));
        for (number, buffer) in all.iter().enumerate() {
            let pin = holder.pin(buffer.pinnable(..).unwrap()).unwrap();
            ring.store(pin.key(), pin.region().address, &number.to_le_bytes()).unwrap();
            holder.release(pin);
            assert_eq!(registered_bytes() - before, pages(8.min(number + 1)));
        }
        assert!(all.iter().enumerate().all(|(number, it)| it.starts_with(&number.to_le_bytes())));
        let usage = firehose.usage();
        assert_eq!((usage.pins, usage.evictions), (BUFFERS, BUFFERS - 8));
        drop(all);
        assert_eq!(registered_bytes(), before);
    });
}

#[test]
fn threads_read_the_right_data_within_the_budget() {
    in_own_process(|| {
        let (ring, budget) = (Ring::new(), budget(Mode::Regions, 32, 12));
        let (buffers, before) = (ring.buffers(&budget), registered_bytes());
        let (mut memory, firehose) = (Mapping::new(128), cache(budget, &buffers));
        fastrand::Rng::with_seed(0).fill(&mut memory);
        let memory = firehose.buffer(memory);
        let work = |seed| {
            let mut holder = firehose.holder().unwrap();
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..2000 {
                let start = random.usize(..pages(125));
                let range = start..start + random.usize(1..pages(3));
                let wanted = memory.pinnable(range.clone()).unwrap();
                let pin = holder.pin_or_poll(wanted, || (thread::yield_now(), true).1).unwrap();
                assert!(ring.fetch(pin.key(), &memory[range.clone()]).unwrap() == memory[range]);
                assert!((1..=budget.total().bytes).contains(&(registered_bytes() - before)));
            }
        };
        thread::scope(|scope| (0..THREADS as u64).for_each(|it| _ = scope.spawn(move || work(it))));
        assert!(firehose.usage().evictions > 1000);
        drop(memory);
        assert_eq!(registered_bytes(), before);
    });
}

#[test]
fn a_full_table_evicts_or_names_its_limit() {
    let (ring, memory) = (Ring::new(), Mapping::new(5));
    let buffers = ring.buffers(&budget(Mode::Regions, 8, 2));
    let firehose = cache(budget(Mode::Regions, 8, 8), &buffers);
    let mut holder = firehose.holder().unwrap();
    let [first, _second] = [0..1, 2..3].map(|range| holder.pin(memory.pinnable(range)).unwrap());
    let full = Error::Exhausted { limit: Limit::Registrations, capacity: 2 };
    assert_eq!(holder.pin(memory.pinnable(4..5)).unwrap_err(), full);
    let key = first.key();
    holder.release(first);
    assert_eq!(holder.pin(memory.pinnable(4..5)).unwrap().key(), key);
}

#[test]
fn a_constant_is_refused_and_costs_no_slot() {
    static CONSTANT: [u8; 100] = [7; 100];
    let (ring, budget) = (Ring::new(), budget(Mode::Regions, 8, 1));
    let (buffers, copy) = (ring.buffers(&budget), CONSTANT.to_vec());
    let firehose = cache(budget, &buffers);
    let mut holder = firehose.holder().unwrap();
    let refused = holder.pin(Pinnable::forever(&CONSTANT)).unwrap_err();
    assert_eq!(refused, Error::PinRefused { code: libc::EFAULT });
    assert_eq!(firehose.usage().pinned.regions, 0);
    let pin = holder.pin(Pinnable::once(&copy)).unwrap();
    assert_eq!(ring.fetch(pin.key(), &copy).unwrap(), CONSTANT);
}

#[test]
fn page_mode_is_refused() {
    let error = Ring::new().try_buffers(&budget(Mode::Pages, 8, 8)).err().unwrap();
    assert!(error.to_string().contains("Mode::Regions"), "{error}");
}

#[test]
fn a_ring_has_one_table_at_a_time() {
    let (ring, larger_than_any_table) = (Ring::new(), budget(Mode::Regions, 8, 100_000));
    let first = ring.buffers(&larger_than_any_table);
    let error = ring.try_buffers(&larger_than_any_table).err().unwrap();
    assert!(error.to_string().contains("table of buffers"), "{error}");
    drop(first);
    assert!(ring.try_buffers(&larger_than_any_table).is_ok());
}
