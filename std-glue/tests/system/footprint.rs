//! What the library holds in its process, and what it leaves alone.

use std::fs;

use standpipe::{Error, Job, Message, Result};

use crate::support::*;

const BLOCK: Message<[u64]> = Message::new(0);

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn talk_to_everyone(job: &Job, meanwhile: impl Fn()) -> Result<()> {
    job.on(BLOCK, |(): &mut (), _, _| {})?;
    let mut cx = job.context(())?;
    let cell = cx.alloc::<u64>(1)?;
    for rank in 0..job.ranks() {
        cx.send(rank, BLOCK, &[1])?;
        cx.put_value(cell.on(rank), 1)?;
    }
    cx.world().quiesce()?;
    meanwhile();
    Ok(cx.finish()?)
}

#[test]
fn a_rank_holds_the_same_descriptors_in_any_job() {
    let program =
        Program::of_ranks(|job| talk_to_everyone(job, || println!("= {}", descriptors())));
    let [few, many] = [2, 32].map(|ranks| program.launched(ranks).succeeded());
    assert_eq!(many.results(), [few.results()[0]; 32]);
}

#[test]
fn signals_and_threads_are_left_alone() {
    let program = Program::new(|| {
        let state = || {
            let mask = fs::read_to_string("/proc/thread-self/status").unwrap();
            let mask = mask.lines().find(|line| line.starts_with("SigBlk")).map(String::from);
            (["SigCgt", "SigIgn", "Threads"].map(own_status), mask)
        };
        let before = state();
        start_job(|job| talk_to_everyone(job, || assert_eq!(state(), before)))?;
        assert_eq!(state(), before);
        Ok(())
    });
    program.alone().succeeded();
    program.launched(2).succeeded();
    for side in program.joined() {
        side.succeeded();
    }
}

#[test]
fn a_dropped_job_leaves_no_mapping_and_no_descriptor() {
    let program = Program::new(|| {
        let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains("/memfd:");
        let inherited = usize::from(std::env::var_os("STANDPIPE_JOB_FD").is_some());
        let before = descriptors() - inherited;
        start_job(|job| talk_to_everyone(job, || assert!(is_mapped())))?;
        assert_eq!((is_mapped(), descriptors()), (false, before));
        Ok(())
    });
    program.succeeds_as_any_pair();
}

#[test]
fn job_after_job_takes_no_more_address_space() {
    let program = Program::new(|| {
        start_job(pass_round_the_ring)?;
        let before = kibibytes("VmSize");
        (0..50).try_for_each(|_| start_job(pass_round_the_ring))?;
        assert!(kibibytes("VmSize") < before + 1024);
        Ok(())
    });
    program.alone().succeeded();
}

#[test]
fn flooding_a_stalled_receiver_keeps_memory_flat_and_loses_nothing() {
    const MESSAGES: u64 = 24_000;
    /// The largest default lane, of which a stalled receiver leaves a part untouched.
    const LANE_KIBIBYTES: u64 = 2048 + 64;
    let program = Program::of_ranks(|job| {
        job.on(BLOCK, |next: &mut u64, _, block| {
            assert_eq!(block, [*next; 128]);
            *next += 1;
        })?;
        let mut cx = job.context(0_u64)?;
        cx.world().quiesce()?;
        if job.rank() == 1 {
            fs::write("stalled", "")?;
            eventually("the flood ends", || fs::exists("flooded").unwrap());
            assert_eq!(cx.finish()?, MESSAGES);
            return Ok(());
        }
        eventually("the receiver stalls", || fs::exists("stalled").unwrap());
        let fits = (0..MESSAGES).find(|&n| cx.try_send(1, BLOCK, &[n; 128]).is_err()).unwrap();
        let before = kibibytes("VmRSS");
        for _ in 0..200_000 {
            assert_eq!(cx.try_send(1, BLOCK, &[fits; 128]), Err(Error::WouldBlock));
            cx.poll()?;
        }
        assert!(kibibytes("VmRSS") < before + 1024);
        fs::write("flooded", "")?;
        (fits..MESSAGES).try_for_each(|n| cx.send(1, BLOCK, &[n; 128]))?;
        assert!(kibibytes("VmRSS") < before + 1024 + 2 * LANE_KIBIBYTES);
        Ok(cx.finish().map(drop)?)
    });
    program.launched(2).succeeded();
}
