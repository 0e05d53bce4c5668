//! Memory is pinned and freed, and new memory gets its address.

use rustix::io::Errno;
use standpipe::firehose::{Firehose, Mode};

use crate::support::*;

const OLD: [u8; 8] = *b"old data";
const NEW: [u8; 8] = *b"new data";

/// No other test may take the address in between.
fn with_cache(test: impl FnOnce(&Ring, &Firehose<'_>)) {
    in_own_process(|| {
        let (ring, budget) = (Ring::new(), budget(Mode::Regions, 8, 8));
        test(&ring, &cache(budget, &ring.buffers(&budget)));
    });
}

/// A page that has been given `OLD` through a pin that is still cached.
fn used_page(ring: &Ring, firehose: &Firehose<'_>) -> Mapping {
    let old = Mapping::new(1);
    let pin = firehose.holder().unwrap().pin(old.pinnable(0..1)).unwrap();
    ring.store(pin.key(), old.address(), &OLD).unwrap();
    drop(pin);
    assert_eq!(old[..8], OLD);
    old
}

fn replace(old: Mapping) -> Mapping {
    let address = old.address();
    drop(old);
    Mapping::at(address, 1)
}

#[test]
fn without_invalidation_the_kernel_uses_the_old_pages() {
    with_cache(|ring, firehose| {
        let new = replace(used_page(ring, firehose));
        let pin = firehose.holder().unwrap().pin(new.pinnable(0..1)).unwrap();
        assert_eq!(ring.fetch(pin.key(), &new[..8]).unwrap(), OLD);
        ring.store(pin.key(), new.address(), &NEW).unwrap();
        assert_eq!(new[..8], [0; 8]);
    });
}

#[test]
fn after_invalidation_the_new_pages_get_the_data_and_the_old_key_is_refused() {
    with_cache(|ring, firehose| {
        let (old, mut holder) = (used_page(ring, firehose), firehose.holder().unwrap());
        let old_key = holder.try_pin(old.pinnable(0..1)).unwrap().key();
        firehose.invalidate(old.as_ptr(), old.len());
        let new = replace(old);
        let pin = holder.pin(new.pinnable(0..1)).unwrap();
        assert_eq!(ring.fetch(pin.key(), &new[..8]).unwrap(), [0; 8]);
        ring.store(pin.key(), new.address(), &NEW).unwrap();
        assert_eq!(new[..8], NEW);
        firehose.reap();
        assert_eq!(ring.store(old_key, new.address(), &OLD), Err(Errno::FAULT));
    });
}

#[test]
fn a_buffer_needs_no_invalidation() {
    with_cache(|ring, firehose| {
        let (old, mut holder) = (Mapping::new(1), firehose.holder().unwrap());
        let (address, old) = (old.address(), firehose.buffer(old));
        let old_key = holder.pin(old.pinnable(..).unwrap()).unwrap().key();
        ring.store(old_key, address, &OLD).unwrap();
        drop(old);
        let new = firehose.buffer(Mapping::at(address, 1));
        assert_eq!(ring.store(old_key, address, &OLD), Err(Errno::FAULT));
        let pin = holder.pin(new.pinnable(..).unwrap()).unwrap();
        assert_eq!(ring.fetch(pin.key(), &new[..8]).unwrap(), [0; 8]);
        ring.store(pin.key(), address, &NEW).unwrap();
        assert_eq!(new[..8], NEW);
    });
}
