//! Has every PE flush its C streams before a job is aborted.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use standpipe::{Error, Job, Life, Outbox, Work};

use crate::ending;
use crate::messages::{ENDING, FLUSHED};
use crate::runtime::Runtime;

const RETRY: Duration = Duration::from_micros(500);
/// How often a flush tries for a stream that another thread is writing.
const LOCK_TRIES: usize = 200;

static ANNOUNCED_STATUS: OnceLock<u8> = OnceLock::new();
static FLUSHED_PES: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

unsafe extern "C" {
    // glibc's list of open streams.
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(iterator: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(iterator: *mut c_void) -> *mut c_void;
    fn __fpending(stream: *mut c_void) -> usize;
    fn ftrylockfile(stream: *mut c_void) -> c_int;
    fn funlockfile(stream: *mut c_void);
}

fn flushed_pes() -> MutexGuard<'static, BTreeSet<usize>> {
    FLUSHED_PES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The status with which another PE is ending the job.
pub fn announced_status() -> Option<u8> {
    ANNOUNCED_STATUS.get().copied()
}

pub fn register_handlers(job: &Job) -> Result<(), Error> {
    job.on(ENDING, |(): &mut (), token, &status| {
        ANNOUNCED_STATUS.get_or_init(|| status);
        flushed_pes().insert(token.source().rank);
        // A PE that is running exit handlers sends its own `ENDING` after them.
        if ending::status().is_none() {
            flush_streams();
            // It fails only if the asker has died.
            let _ = token.reply(FLUSHED, &());
        }
    })?;
    job.on(FLUSHED, |(): &mut (), token, ()| _ = flushed_pes().insert(token.source().rank))?;
    Ok(())
}

/// Returns once every PE that is alive has flushed, or after `longest`.
pub fn flush_everywhere(runtime: &Runtime, job: &Job, status: u8, longest: Duration) {
    flush_streams();
    let (me, deadline) = (job.rank(), Instant::now() + longest);
    let mut untold = (0..job.ranks()).filter(move |&pe| pe != me).peekable();
    let mut awaited = untold.clone();
    // Posted, because another thread may have the context for a call that never returns.
    let posted = job.post(0, move |(): &mut (), outbox: &mut Outbox<'_>| {
        while let Some(&pe) = untold.peek() {
            if let Err(Error::Exhausted { .. }) = outbox.send(pe, ENDING, &status) {
                return Work::Again;
            }
            untold.next();
        }
        Work::Done
    });
    let is_alive = |pe| job.presence(pe).is_ok_and(|it| it.life == Life::Alive);
    while posted.is_ok() && awaited.peek().is_some() && Instant::now() < deadline {
        if awaited.next_if(|&pe| !is_alive(pe) || flushed_pes().contains(&pe)).is_none() {
            let _ = runtime.channels.first().try_poll();
            thread::sleep(RETRY);
        }
    }
}

/// `fflush(NULL)` would wait for ever for a stream that a thread is reading.
fn flush_streams() {
    // SAFETY: the lock keeps every stream of the list open, and each is flushed under its own lock.
    unsafe {
        _IO_list_lock();
        let mut iterator = _IO_iter_begin();
        while iterator != _IO_iter_end() {
            let stream = _IO_iter_file(iterator);
            for _ in (0..LOCK_TRIES).take_while(|_| __fpending(stream) != 0) {
                if ftrylockfile(stream) == 0 {
                    libc::fflush(stream.cast());
                    funlockfile(stream);
                    break;
                }
                thread::sleep(RETRY);
            }
            iterator = _IO_iter_next(iterator);
        }
        _IO_list_unlock();
    }
}
