//! UCX takes signals as it is loaded, and a job gives them back.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{mem, ptr};

use libc::{SIG_IGN, SIGHUP, SIGSEGV, SIGUSR2, c_int, sighandler_t};

use crate::support::*;

fn handler(signal: c_int) -> sighandler_t {
    let mut action = [0; 4];
    // SAFETY: the kernel's record fits, and starts with the handler. UCX replaces `sigaction`, so
    // that is not asked.
    let result = unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, ptr::null::<u8>(), &raw mut action, 8_usize)
    };
    assert_eq!(result, 0);
    action[0]
}

fn handlers() -> Vec<sighandler_t> {
    (1..=libc::SIGRTMAX()).map(handler).collect()
}

fn is_with_ucx(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid record, and the name that fills it lasts while its file is loaded.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        libc::dladdr(ptr::without_provenance(handler(signal)), &mut found) != 0
            && CStr::from_ptr(found.dli_fname).to_string_lossy().contains("/libuc")
    }
}

fn signals_with_ucx() -> Vec<c_int> {
    (1..=libc::SIGRTMAX()).filter(|&signal| is_with_ucx(signal)).collect()
}

#[test]
fn a_job_changes_no_handler_and_none_is_in_ucx() {
    let program = Program::new(|| {
        let before = handlers();
        let job = join()?;
        let mut cx = job.context(())?;
        share(&mut cx, 0_u8)?;
        assert_eq!((handlers(), signals_with_ucx()), (before.clone(), vec![]));
        cx.finish()?;
        drop(job);
        assert_eq!(handlers(), before);
        Ok(())
    });
    program.succeeds(ONE_ON_EACH);
    // Turning one kind off does not ask for the other.
    program.with("UCX_HANDLE_ERRORS", "none").with("UCX_ERROR_SIGNALS", "").succeeds(ONE_ON_EACH);
    program.with("UCX_DEBUG_SIGNO", 0).succeeds(ONE_ON_EACH);
}

#[test]
fn an_ignored_hang_up_stays_ignored() {
    let program = Program::of_ranks(|job| {
        assert_eq!(handler(SIGHUP), SIG_IGN);
        // SAFETY: it has no handler.
        unsafe { libc::raise(SIGHUP) };
        Ok(job.context(())?.finish()?)
    });
    program.under(&["nohup"]).succeeds(ONE_ON_EACH);
}

#[test]
fn ucx_keeps_the_signals_that_the_user_gives_it() {
    let program = Program::of_ranks(|job| {
        match case().as_str() {
            "debug" => assert_eq!(signals_with_ucx(), [SIGUSR2]),
            _ => assert!(is_with_ucx(SIGSEGV) && !is_with_ucx(SIGHUP)),
        }
        Ok(job.context(())?.finish()?)
    });
    program.in_case("debug").with("UCX_DEBUG_SIGNO", "SIGUSR2").succeeds(ONE_ON_EACH);
    program.in_case("faults").with("UCX_HANDLE_ERRORS", "bt").succeeds(ONE_ON_EACH);
}
