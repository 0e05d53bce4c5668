//! Memory that a program has already, as a part of its segment.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use standpipe::{Counter, Error, JobError};

use crate::fork::in_a_fork;
use crate::support::*;

const WORDS: usize = 16 << 10;

#[repr(align(65536))]
struct Variables([AtomicU64; WORDS]);

static VARIABLES: Variables = Variables([const { AtomicU64::new(0) }; WORDS]);

fn pages(skip: usize, len: usize) -> NonNull<[u8]> {
    NonNull::slice_from_raw_parts(NonNull::from(&VARIABLES.0[skip..]).cast(), len)
}

#[test]
fn statics_keep_their_address_and_contents_and_a_child_gets_a_copy() {
    let program = Program::of_ranks(|job| {
        let (mut cx, [first, .., last]) = (job.context(())?, &VARIABLES.0);
        let (me, other) = (job.rank() as u64, 1 - job.rank());
        first.store(10 + me, SeqCst);
        cx.alloc::<u8>(100)?;
        // SAFETY: they are atomics in a static, which nothing else uses.
        let adopted = unsafe { job.adopt(&mut cx, pages(0, 8 * WORDS)) }?;
        let theirs = adopted.on(other).cast::<u64>();
        assert_eq!(cx.get_value(theirs)?, 11 - me);
        cx.put_value(theirs.at(WORDS - 1), 20 + me)?;
        cx.world().barrier()?;
        assert_eq!((last.load(SeqCst), cx.counter(Counter::PutsMapped)), (21 - me, 1));

        assert!(in_a_fork(|| first.swap(99, SeqCst) == 10 + me));
        drop(adopted);
        cx.finish()?;
        assert_eq!([first.load(SeqCst), last.load(SeqCst)], [10 + me, 21 - me]);
        Ok(())
    });
    program.launched(2).succeeded();
}

#[test]
fn one_ranks_broken_page_fails_it_on_all() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        // SAFETY: as above.
        let outcome = unsafe { job.adopt(&mut cx, pages(job.rank(), 64 << 10)) }.map(drop);
        match (job.rank(), outcome) {
            (0, Err(JobError::Operation(Error::CollectiveMismatch))) => {}
            (1, Err(JobError::Operation(Error::InvalidSetup(_)))) => {}
            other => panic!("{other:?}"),
        }
        Ok(cx.finish()?)
    });
    program.launched(2).succeeded();
}

#[test]
fn a_block_has_the_same_offset_in_each_segment_and_the_own_one_is_aligned() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc::<u8>(100).and_then(|_| cx.alloc::<u8>(1))?;
        let address = |at| cx.address(at).map(|it| it.addr().get());
        assert_eq!(address(cx.segment(job.rank())?)? % (2 << 20), 0);
        for rank in 0..3 {
            assert_eq!(address(block.on(rank))? - address(cx.segment(rank)?)?, 128);
        }
        assert_eq!(cx.segment(3), Err(Error::NoSuchRank { rank: 3, ranks: 3 }));
        Ok(cx.finish()?)
    });
    program.launched(3).succeeded();
}
