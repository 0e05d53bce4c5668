//! More memory than there is, and transfers past 2 GiB.

use memmap2::{Advice, MmapMut};
use standpipe::{Error, Exposed, Message, Remote};

use crate::support::*;

#[test]
fn a_segment_larger_than_the_host_is_refused_with_its_size() {
    let program = Program::of_ranks(pass_round_the_ring).with("STANDPIPE_SEGMENT", "100T");
    for (start, ranks) in [(Program::launched as fn(&_, _) -> _, 1), (Program::threaded, 2)] {
        let bytes = (ranks as u64 * 100) << 40;
        start(&program, ranks).said(1, &[&bytes.to_string(), "STANDPIPE_SEGMENT"]);
    }
}

#[test]
fn an_allocation_larger_than_the_segment_fails_and_the_job_goes_on() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        for len in [(1 << 20) + 1, 1 << 46, usize::MAX] {
            for error in [cx.alloc::<u8>(len).err(), cx.alloc_local::<u8>(len).err()] {
                let Some(Error::SegmentFull { bytes, .. }) = error else { panic!("{error:?}") };
                assert_eq!(bytes, len);
            }
        }
        cx.alloc::<u8>(1 << 20)?;
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_SEGMENT", "1M").succeeds_with(2);
}

#[test]
fn process_limits_give_an_error_with_the_size_and_defaults_fit_under_them() {
    let program = Program::of_ranks(pass_round_the_ring);
    // One GiB or two: shells differ in the unit of the first.
    for limit in ["ulimit -f 2097152", "ulimit -v 2097152"] {
        let program = program.after_shell(limit);
        let outcome = program.with("STANDPIPE_SEGMENT", "2G").alone();
        let stderr = outcome.said(1, &["STANDPIPE_SEGMENT"]).stderr;
        let mut numbers = stderr.split(' ').filter_map(|word| word.parse::<u64>().ok());
        assert!(numbers.any(|bytes| bytes >= 2 << 30), "{stderr}");
        program.alone().succeeded();
        program.spawned(3).succeeded();
        program.threaded(3).succeeded();
    }
}

#[test]
fn a_file_size_limit_too_low_for_any_job_is_named() {
    let program = Program::of_ranks(pass_round_the_ring).after_shell("ulimit -f 1");
    for start in [Program::spawned, Program::threaded] {
        start(&program, 2).said(1, &["ulimit -f"]);
    }
}

/// Pieces of an odd length that each start with their number, so that no misplaced one passes.
struct Pattern(Vec<u8>);

impl Pattern {
    const PIECE: usize = 1_000_003;

    fn new() -> Self {
        Self((0..Self::PIECE).map(|at| (at % 251 + 1) as u8).collect())
    }

    fn piece(&mut self, number: usize, len: usize) -> &[u8] {
        self.0[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
        &self.0[..len]
    }
}

#[test]
fn every_byte_of_a_put_and_a_get_past_two_gibibytes_arrives() {
    const LEN: usize = (1 << 31) + (3 << 20) + 5;
    const TARGET: Message<Remote<u8>> = Message::new(0);
    let program = Program::of_ranks(|job| {
        job.on(TARGET, |known: &mut Option<Remote<u8>>, _, &target| *known = Some(target))?;
        let (mut cx, mut pattern) = (job.context(None::<Remote<u8>>)?, Pattern::new());
        if job.rank() == 1 {
            let target = cx.alloc_local(LEN)?;
            cx.send(0, TARGET, &target)?;
            cx.world().barrier()?;
            let mut buffer = vec![0; Pattern::PIECE];
            for (number, start) in (0..LEN).step_by(Pattern::PIECE).enumerate() {
                let piece = &mut buffer[..Pattern::PIECE.min(LEN - start)];
                cx.get(target.slice(start..), piece)?;
                assert!(*piece == *pattern.piece(number, piece.len()), "put, piece {number}");
            }
        } else {
            let mut data = vec![0; LEN];
            for (number, piece) in data.chunks_mut(Pattern::PIECE).enumerate() {
                piece.copy_from_slice(pattern.piece(number, piece.len()));
            }
            cx.wait_until(|target| target.is_some())?;
            let target = cx.state().unwrap();
            cx.put(target, &data)?;
            cx.world().barrier()?;
            data.fill(0);
            cx.get(target, &mut data)?;
            for (number, piece) in data.chunks(Pattern::PIECE).enumerate() {
                assert!(piece == pattern.piece(number, piece.len()), "get, piece {number}");
            }
        }
        Ok(cx.finish().map(drop)?)
    });
    // On a busy host each refill of a ring waits for the scheduler, so these are large.
    let program = program.with("STANDPIPE_SEGMENT", LEN).with("STANDPIPE_MEDIUM", "2M");
    for path in TRANSFER_PATHS {
        let program = program.with("STANDPIPE_TRANSFERS", path);
        program.launched_with(&["-n", "2", "--bind", "none"]).succeeded();
    }
}

/// Zeroes with a few marks, the last byte among them. It takes next to no memory.
fn sparse(len: usize) -> &'static [u8] {
    let bytes = vec![0; len].leak();
    let marks = bytes.iter_mut().rev().step_by(33 * Pattern::PIECE);
    marks.zip(1..).for_each(|(byte, number)| *byte = number);
    bytes
}

/// The kernel ends each call a little short of 2 GiB. Both copies fill one buffer, to save memory.
#[test]
fn every_byte_of_an_attached_put_and_get_past_two_gibibytes_arrives() {
    const LEN: usize = (1 << 31) + (3 << 20) + 5;
    let program = Program::of_ranks(|job| {
        let (mut cx, data) = (job.context(())?, sparse(LEN));
        let (buffer, target) = expose(&mut cx, || {
            let mut pages = MmapMut::map_anon(LEN).unwrap();
            // Far fewer faults, where the system has such pages.
            let _ = pages.advise(Advice::HugePage);
            pages.fill(u8::MAX);
            pages
        })?;
        let exposed = (job.rank() != OWNER).then(|| job.expose_read_only(data)).transpose()?;
        if job.rank() != OWNER {
            cx.put(target, data)?;
            assert_eq!(paths_taken(&cx), [[1, 0], [0, 0]]);
        }
        let source = share(&mut cx, exposed.as_ref().map(Exposed::remote))?;
        if let Some(buffer) = buffer {
            let mut buffer = cx.withdraw(buffer)?;
            assert!(*buffer == *data, "put");
            buffer.fill(u8::MAX);
            cx.get(source, &mut buffer)?;
            assert!(*buffer == *data, "get");
            assert_eq!(paths_taken(&cx), [[0, 1], [0, 0]]);
        }
        Ok(cx.finish()?)
    });
    program.launched_with(&["-n", "2", "--bind", "none"]).succeeded();
}

#[test]
fn the_last_local_block_that_a_rank_can_have_goes_stale_like_any_other() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let blocks = Vec::from_iter((0..).map_while(|_| cx.alloc_local::<u8>(1).ok()));
        assert_eq!(blocks.len(), 65_535);
        let last = blocks[blocks.len() - 1];
        cx.free_local(last)?;
        let next = cx.alloc_local::<u8>(1)?;
        assert_eq!(cx.put(last, &[1]), Err(standpipe::Error::StalePointer { rank: 0 }));
        cx.put(next, &[1])?;
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_ALLOCATIONS", 65_536).launched(1).succeeded();
}
