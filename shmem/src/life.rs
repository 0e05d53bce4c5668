//! Starting and ending. A thread of its own keeps the job, and is its watchdog until the end.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::{env, process, ptr, thread};

use standpipe::reduce::Or;
use standpipe::{Config, Context, Job, Result, ThreadBuilder};

use crate::call::Call;
use crate::channels::{self, Channels};
use crate::domains::Domains;
use crate::group::Group;
use crate::locks::HeldLocks;
use crate::memory::Memory;
use crate::objects::Objects;
use crate::rosters::{self, Teams};
use crate::runtime::{Runtime, refuse};
use crate::settings::Settings;
use crate::started::{STARTED, Started};
use crate::threads::{self, LibraryThreads};
use crate::watchdog::{self, Watchdog};
use crate::{departures, ending, heap, output, variables, view};

const THREAD_MULTIPLE: c_int = 3;

/// The thread that keeps the job, and finishes it once the watchdog has stopped.
static KEEPER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
/// Relaxed: the thread that exits sets it, and then reads it.
static EXITS_WELL: AtomicBool = AtomicBool::new(false);

/// The library's destructor runs after the program's own exit handlers, which may still call it.
#[used]
#[unsafe(link_section = ".fini_array")]
static FINALIZE_AT_EXIT: extern "C" fn() = finalize_at_exit;

unsafe extern "C" {
    /// The C library's `atexit` that tells the status.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn started(call: &Call) -> &'static Started {
    STARTED.get().unwrap_or_else(|| refuse(call))
}

/// A second call changes nothing.
///
/// # Safety
/// `view` is that of the inline routines, or null if they are to call the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_init(
    call: &'static Call,
    thread_level: c_int,
    view: *mut c_void,
) {
    if !(0..=THREAD_MULTIPLE).contains(&thread_level) {
        call.fail(format_args!("{thread_level} is no thread level"));
    }
    let mut keeper = call.must(KEEPER.lock());
    if STARTED.get().is_some() {
        Runtime::get(call);
        return;
    }
    variables::share_if_alone();
    // SAFETY: by the caller's promise.
    unsafe { view::adopt(view) };
    let (ready, is_ready) = mpsc::channel();
    let program_threads = threads::ids();
    let body = move || {
        if let Err(error) = keep(call, thread_level, program_threads, &ready) {
            if STARTED.get().is_some() { &const { Call::own(c"shmem_finalize") } } else { call }
                .fail(error);
        }
    };
    // The threads that it starts inherit its mask.
    *keeper = Some(call.must(ThreadBuilder::new("shmem").block_signals().spawn(body)));
    call.must(is_ready.recv());
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        EXITS_WELL.store(status == 0, Relaxed);
        if status != 0 && Runtime::running().is_some() {
            // Or the peers would notice a loss, and end the job with a status of their own.
            ending::claim_exit(status as u8);
        }
    }
    extern "C" fn leave_child_out() {
        Runtime::withdraw();
    }
    // SAFETY: the library is never unloaded.
    unsafe {
        on_exit(note_status, ptr::null_mut());
        libc::pthread_atfork(None, None, Some(leave_child_out));
    }
}

fn keep(
    call: &Call,
    thread_level: c_int,
    program_threads: Option<Vec<u32>>,
    ready: &Sender<()>,
) -> Result<()> {
    let settings = call.must(Settings::from_env());
    let mut config =
        Config::from_env()?.allocations(1 << 16).teams(rosters::MOST).exit_by(ending::end_process);
    if let Some(bytes) = settings.symmetric_size {
        config = config.segment(heap::segment_for(bytes));
    }
    let multiple = thread_level == THREAD_MULTIPLE;
    if multiple && env::var_os("STANDPIPE_CONTEXTS").is_none_or(|it| it.is_empty()) {
        config = config.contexts_across_hosts(channels::WITH_THREADS);
    }
    let job = Arc::new(config.init()?);
    // SAFETY: only the runtime keeps this, and it ends before the job is dropped.
    let lent: &'static Job = unsafe { &*Arc::as_ptr(&job) };
    departures::register_handlers(&job)?;
    output::register_handlers(&job)?;
    let mut cx = job.context(())?;
    let (me, pes) = (job.rank(), job.ranks());
    let (variables, _access) = variables::exchange(call, &job, &mut cx)?;
    let memory = Memory::new(lent, &cx, variables)?;
    let mut any =
        [(0..pes).any(|pe| !memory.is_mapped(pe)), !memory.maps_all_variables(), multiple]
            .map(u8::from);
    cx.world().all_reduce_slice(Or, &mut any)?;
    let [has_far, has_far_variables, has_threads] = any.map(|it| it != 0);
    let (domains, teams) = (Domains::new(&mut cx)?, Teams::new(&mut cx, &memory)?);
    STARTED.get_or_init(|| Started {
        pe: me,
        pes,
        thread_level,
        process: process::id(),
        job: Arc::downgrade(&job),
    });
    settings.report(call, &job);

    let (has_card, mut contexts) = (cx.has_card(), vec![cx]);
    let count = if multiple && (has_far || has_far_variables) { job.limits().contexts } else { 1 };
    for _ in 1..count {
        contexts.push(job.context(())?);
    }
    // Where all is mapped nobody needs serving, and without threads a collective polls for itself.
    let is_served = has_far || has_far_variables || has_threads;
    let serve = |channels| {
        let runtime = Runtime {
            job: lent,
            memory,
            me,
            pes,
            has_far,
            is_served,
            has_card,
            has_threads,
            library_threads: multiple.then(|| LibraryThreads::since(program_threads)),
            domains,
            heap: Objects::default(),
            locks: HeldLocks::default(),
            teams,
            channels,
        };
        let watchdog = Watchdog::new();
        let watch = |runtime: &Runtime| _ = ready.send(()).map(|()| watchdog.run(runtime, &job));
        // SAFETY: `shmem_finalize` stops the watchdog, and OpenSHMEM allows no call beside it.
        unsafe { runtime.serve(watch) }
    };
    // SAFETY: the runtime, which has the channels, ends inside `serve`.
    unsafe { Channels::default().share((&job, &mut contexts), is_served, serve) }?;
    finish(contexts)
}

/// Each context needs a thread of its own for this.
fn finish(mut contexts: Vec<Context<'_, ()>>) -> Result<()> {
    thread::scope(|scope| {
        for cx in contexts.drain(1..) {
            // A failure is the whole rank's, and the first context reports it.
            ThreadBuilder::new("shmem finish").spawn_scoped(scope, || _ = cx.finish())?;
        }
        Ok(contexts.remove(0).finish()?)
    })
}

/// A second call changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_finalize(call: &Call) {
    if ending::is_cut_off() {
        return;
    }
    started(call);
    let Some(keeper) = call.must(KEEPER.lock()).take() else { return };
    Group::world(call).leave();
    watchdog::stop();
    if keeper.join().is_err() {
        call.fail("the runtime panicked");
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_global_exit(status: c_int) -> ! {
    if ending::claim_exit(status as u8) {
        // SAFETY: no other thread of this library calls it. The C library lets an exit handler exit
        // again, and goes on with the next.
        unsafe { libc::exit(status) }
    }
    ending::end_job(status as u8)
}

extern "C" fn finalize_at_exit() {
    if let Some(status) = ending::status() {
        ending::abort_job(status);
    } else if EXITS_WELL.load(Relaxed) {
        sp_shmem_finalize(&Call::own(c"exit"));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_my_pe(call: &Call) -> c_int {
    started(call).pe as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_n_pes(call: &Call) -> c_int {
    started(call).pes as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_thread_level(call: &Call) -> c_int {
    started(call).thread_level
}
