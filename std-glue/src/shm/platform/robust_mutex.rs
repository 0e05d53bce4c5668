//! Has the kernel raise a rank's alarm as its process dies, where no launcher of ours watches it.
//!
//! The rank holds a robust mutex whose word is the first of its [`Generations`]. The kernel sets
//! `FUTEX_OWNER_DIED` there when the thread that holds it ends. So peers that only put and get hear
//! of a death with no poll, and with no thread of ours. As a thread can end before its process
//! does, peers check the process, and the rank takes the mutex again at its next liveness check.
//!
//! A second such mutex is in the rank's block. Those are dense, so a look at every neighbour's takes
//! no page table for each.
#![allow(unsafe_code)]

use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use standpipe_core::port::Generations;

use crate::shm::{Control, Mapping};

const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= Generations::HEADER_BYTES);

/// A rank's robust mutex, in a mapping of its own that can outlive the job's.
pub struct RobustMutex {
    mapping: ManuallyDrop<Mapping>,
    offset: usize,
}

impl RobustMutex {
    /// Makes and locks the mutexes of the local rank with this index. There are none if the C library
    /// or the kernel has no robust mutexes.
    pub fn take_all(control: &Control, index: usize) -> io::Result<Vec<Self>> {
        let alarms = control.alarm_offsets(index).into_iter();
        alarms.filter_map(|offset| Self::take(control, offset).transpose()).collect()
    }

    fn take(control: &Control, in_file: usize) -> io::Result<Option<Self>> {
        // Only glibc has a mutex's word at its start.
        if !cfg!(target_env = "gnu") {
            return Ok(None);
        }
        let offset = in_file % rustix::param::page_size();
        let (page, len) = ((in_file - offset) as u64, offset + Generations::HEADER_BYTES);
        let mapping = ManuallyDrop::new(Mapping::shared_at(control.descriptor(), page, len)?);
        let lock = Self { mapping, offset };
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the bytes are the platform's, and only this rank makes a mutex of them, once.
        let is_held = unsafe {
            libc::pthread_mutexattr_init(attributes) == 0
                && libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED) == 0
                && libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(lock.mutex(), attributes) == 0
                && libc::pthread_mutex_trylock(lock.mutex()) == 0
        };
        Ok(is_held.then_some(lock))
    }

    /// Takes the mutex over from a thread that has ended, which lowers the alarm. Returns `true` if
    /// the mutex was taken.
    pub fn renew(&self) -> bool {
        // SAFETY: `take` has made the mutex, and no thread has it on its list.
        !self.has_holder()
            && unsafe {
                libc::pthread_mutex_trylock(self.mutex()) == libc::EOWNERDEAD
                    && libc::pthread_mutex_consistent(self.mutex()) == 0
            }
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.mapping.at(self.offset).as_ptr().cast()
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is mapped and aligned, and all use it atomically.
        unsafe { AtomicU32::from_ptr(self.mutex().cast()) }
    }

    fn has_holder(&self) -> bool {
        // Relaxed: the mutex guards no data.
        self.word().load(Relaxed) & libc::FUTEX_TID_MASK != 0
    }
}

impl Drop for RobustMutex {
    fn drop(&mut self) {
        // SAFETY: `take` has made the mutex. A robust one refuses any caller but its holder.
        if self.has_holder() && unsafe { libc::pthread_mutex_unlock(self.mutex()) } != 0 {
            // The mutex is on another thread's list of robust mutexes, so its page has to stay.
            return;
        }
        // Unlocking has cleared the alarm of a rank that is lost. Relaxed: the alarm only prompts a
        // check.
        self.word().fetch_or(Generations::ALARM, Relaxed);
        // SAFETY: nothing points into the mapping any more, and the mapping is not used again.
        unsafe { ManuallyDrop::drop(&mut self.mapping) }
    }
}
