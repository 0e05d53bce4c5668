//! The paths to another process's exposed memory: cross-memory attach, and messages.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, ptr, slice};

use memmap2::{Mmap, MmapMut};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use standpipe::{Error, Exposed, Job, Remote, Result};

use crate::support::*;

const ATTACH_CALLS: [libc::c_long; 2] = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
/// Far above the default of `STANDPIPE_ATTACH`, and no whole number of pages or messages.
const LARGE: usize = (1 << 20) + 77;

/// Rank 1 visits a range, at an odd offset. It has to leave [`noise`] there, and only there.
fn visit(
    job: &Job,
    len: usize,
    owner: impl FnOnce(),
    visitor: impl FnOnce(&mut Cx<'_>, Remote<u8>) -> Result<()>,
) -> Result<()> {
    let mut cx = job.context(())?;
    let (exposed, remote) = expose(&mut cx, || vec![0; 3 + len + 5])?;
    match job.rank() {
        OWNER => owner(),
        _ => visitor(&mut cx, remote.slice(3..3 + len))?,
    }
    cx.world().barrier()?;
    if let Some(exposed) = exposed {
        assert!(cx.withdraw(exposed)? == [&[0; 3][..], &noise(len), &[0; 5]].concat());
    }
    Ok(cx.finish()?)
}

#[test]
fn the_setting_is_the_least_length_that_is_attached() {
    let program = Program::of_ranks(|job| {
        let case = case();
        let (len, path) = case.split_once(' ').unwrap();
        let expected = if path == "attach" { [[1, 1], [0, 0]] } else { [[0, 0], [1, 1]] };
        let visitor = |cx: &mut Cx<'_>, range| {
            put_and_get(cx, range)?;
            assert_eq!(paths_taken(cx), expected, "{case}");
            Ok(())
        };
        visit(job, len.parse().unwrap(), || {}, visitor)
    });
    for (least, len, path) in [
        ("", 64, "messages"),
        ("", LARGE, "attach"),
        ("1000", 999, "messages"),
        ("1000", 1000, "attach"),
        ("100k", (100 << 10) - 1, "messages"),
        ("100k", 100 << 10, "attach"),
        ("never", LARGE, "messages"),
        // A value has to arrive whole.
        ("0", 8, "messages"),
        ("0", 9, "attach"),
    ] {
        let program = program.with("STANDPIPE_ATTACH", least).in_case(format!("{len} {path}"));
        program.succeeds_as_two_processes();
    }
}

#[test]
fn an_attached_transfer_needs_no_poll_of_the_owner() {
    let program = Program::of_ranks(|job| {
        let owner = || {
            fs::write("stalled", "").unwrap();
            eventually("the visit ends", || fs::exists("visited").unwrap());
        };
        visit(job, LARGE, owner, |cx, range| {
            eventually("the owner stalls", || fs::exists("stalled").unwrap());
            put_and_get(cx, range)?;
            Ok(fs::write("visited", "")?)
        })
    });
    program.launched(2).succeeded();
}

#[test]
fn a_forbidden_call_is_made_once_and_messages_carry_the_data() {
    let program = Program::of_ranks(|job| {
        let case = case();
        let (first, error) = case.split_once(' ').unwrap();
        let visitor = |cx: &mut Cx<'_>, range| {
            refuse_calls(&ATTACH_CALLS, error.parse().unwrap());
            let mut data = noise(LARGE);
            if first == "put" {
                cx.put(range, &data)?
            } else {
                cx.get(range, &mut data)?
            }
            die_of_calls(&ATTACH_CALLS);
            let mut now = vec![7; LARGE];
            cx.get(range, &mut now)?;
            assert!(now == data);
            put_and_get(cx, range)?;
            assert_eq!(paths_taken(cx), [[0, 0], if first == "put" { [2, 2] } else { [1, 3] }]);
            Ok(())
        };
        visit(job, LARGE, || {}, visitor)
    });
    for error in [libc::EPERM, libc::ENOSYS] {
        for first in ["put", "get"] {
            program.in_case(format!("{first} {error}")).succeeds_as_two_processes();
        }
    }
}

#[test]
fn with_never_the_calls_are_not_even_tried() {
    let program = Program::new(|| {
        die_of_calls(&ATTACH_CALLS);
        start_job(|job| visit(job, LARGE, || {}, put_and_get))
    });
    program.with("STANDPIPE_ATTACH", "never").succeeds_as_two_processes();
}

fn file_with(contents: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(contents).unwrap();
    file
}

#[test]
fn a_put_to_a_mapped_file_reaches_the_file() {
    let program = Program::of_ranks(|job| {
        let (mut cx, file) = (job.context(())?, tempfile::NamedTempFile::new()?);
        file.as_file().set_len(LARGE as u64)?;
        // SAFETY: nothing else writes the file.
        let (exposed, remote) = expose(&mut cx, || unsafe { MmapMut::map_mut(&file) }.unwrap())?;
        if job.rank() != OWNER {
            put_and_get(&mut cx, remote)?;
            assert_eq!(paths_taken(&cx)[usize::from(case() == "never")], [1, 1]);
        }
        cx.world().barrier()?;
        if let Some(exposed) = exposed {
            drop(cx.withdraw(exposed)?);
            assert!(fs::read(&file)? == noise(LARGE));
        }
        Ok(cx.finish()?)
    });
    for least in ["1k", "never"] {
        program.with("STANDPIPE_ATTACH", least).in_case(least).succeeds_as_two_processes();
    }
}

#[test]
fn a_read_only_mapping_gives_gets_and_refuses_puts() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        // SAFETY: nothing else has the file.
        let map = || unsafe { Mmap::map(&file_with(&noise(LARGE))) }.unwrap();
        let exposed = (job.rank() == OWNER).then(|| job.expose_read_only(map())).transpose()?;
        let remote = share(&mut cx, exposed.as_ref().map(Exposed::remote))?;
        let mut data = vec![0_u8; LARGE];
        assert_eq!(cx.put(remote, &data), Err(Error::ReadOnly { rank: OWNER }));
        cx.get(remote, &mut data)?;
        assert!(data == noise(LARGE));
        if job.rank() != OWNER {
            let [[_, attached_gets], _] = paths_taken(&cx);
            assert_eq!(attached_gets, u64::from(case() != "never"));
        }
        Ok(cx.finish()?)
    });
    for least in ["1k", "never"] {
        program.with("STANDPIPE_ATTACH", least).in_case(least).succeeds_as_two_processes();
    }
}

#[test]
fn transfers_to_an_owner_that_is_killed_fail_with_its_loss() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let (_exposed, remote) = expose(&mut cx, || vec![0; LARGE])?;
        let mut data = vec![1; LARGE];
        if job.rank() == OWNER {
            cx.wait_value(remote.at(LARGE - 1), |byte| byte == 1)?;
            kill_self();
        }
        let lost = Error::PeerLost { rank: OWNER };
        assert_eq!((0_u64..).find_map(|_| cx.put(remote, &data).err()), Some(lost));
        assert_eq!(cx.get(remote, &mut data), Err(lost));
        println!("= lost");
        Ok(())
    });
    for least in ["1k", "never"] {
        let program = program.with("STANDPIPE_ATTACH", least);
        let launched = program.launched(2).said(137, &["rank 0 was killed by signal 9"]);
        let [_, survivor] = program.joined();
        assert_eq!([launched.results(), survivor.succeeded().results()], [["lost"]; 2]);
    }
}

/// Zeroed memory at the same address in every process.
fn memory_at_a_fixed_address() -> &'static mut [u8] {
    let (address, access) =
        (ptr::without_provenance_mut(1 << 29), ProtFlags::READ | ProtFlags::WRITE);
    let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: no mapping is replaced, and the new one is never unmapped.
    unsafe {
        slice::from_raw_parts_mut(
            mmap_anonymous(address, LARGE, access, flags).unwrap().cast(),
            LARGE,
        )
    }
}

/// An `exec` stands for every way in which an id passes on before the job hears of its rank's end.
#[test]
fn a_program_that_has_taken_over_the_owners_process_id_is_left_alone() {
    const IS_SUCCESSOR: &str = "SYSTEM_TEST_IS_SUCCESSOR";
    let program = Program::new(|| {
        if env::var_os(IS_SUCCESSOR).is_some() {
            let memory = memory_at_a_fixed_address();
            fs::write("replaced", "")?;
            eventually("the visit ends", || fs::exists("visited").unwrap());
            assert!(memory.iter().all(|&byte| byte == 0), "a put landed in another program");
            return Ok(());
        }
        start_job(|job| {
            let mut cx = job.context(())?;
            let (_exposed, remote) = expose(&mut cx, memory_at_a_fixed_address)?;
            if job.rank() == OWNER {
                let mut successor = Command::new(env::current_exe()?);
                return Err(successor
                    .args(env::args().skip(1))
                    .env(IS_SUCCESSOR, "1")
                    .exec()
                    .into());
            }
            eventually("the owner is replaced", || fs::exists("replaced").unwrap());
            cx.set_timeout(Some(Duration::from_millis(20)));
            let mut data = noise(LARGE);
            let outcomes = [cx.put(remote, &data), cx.get(remote, &mut data)];
            fs::write("visited", "")?;
            assert_eq!(outcomes, [Err(Error::TimedOut); 2]);
            Ok(())
        })
    });
    program.launched(2).succeeded();
}
