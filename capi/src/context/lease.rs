//! Lets the thread that keeps calling a context enter it with no atomic update: a biased lock.
//!
//! The thread zeroes its lease, and then checks that the lease is still the context's. Another
//! thread takes the claim, withdraws the lease, runs `membarrier`, and then looks at the lease. One
//! of them sees the other. Each thread has a lease of its own, so one that was held up between two
//! steps disturbs no successor.
//!
//! The inline accesses of `c/inline.h` only read the lease. They run none of the program's code,
//! and the view stays valid through whatever a call that overlaps one can do to it.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};

use rustix::io::Errno;
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};
use standpipe_core::internal::VIEW_LAYOUT;

use super::Claim;
use crate::failure::{Failure, Outcome};
use crate::status::SP_BUSY;

/// The calls in a row that earn a lease once a context has changed threads. They pay for the
/// barrier that takes it back.
const CALLS_FOR_A_LEASE: u32 = 1024;
const IN_A_CALL: usize = 0;

/// Has its thread's ticket, or [`IN_A_CALL`]. Only that thread writes it.
#[repr(C, align(64))]
struct Lease(AtomicUsize);

/// No thread has this ticket.
static NOBODYS: Lease = Lease(AtomicUsize::new(IN_A_CALL));

/// Tells live threads apart. Inline code of another layout works out other tickets.
/// The assembly is not `pure`, as reading it again is cheaper than keeping it in a register.
#[inline(always)]
pub(super) fn ticket() -> usize {
    let thread: usize;
    cfg_select! {
        target_arch = "x86_64" => {
            // SAFETY: by the ABI, a thread's control block starts with its own address.
            unsafe {
                std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nomem, nostack));
            }
        }
        target_arch = "aarch64" => {
            // SAFETY: it only reads a register.
            unsafe {
                std::arch::asm!("mrs {}, tpidr_el0", out(reg) thread, options(nomem, nostack));
            }
        }
        _ => {
            thread_local!(static MARK: u8 = const { 0 });
            thread = MARK.with(|mark| ptr::from_ref(mark).addr());
        }
    }
    thread.wrapping_add(VIEW_LAYOUT as usize)
}

/// The start of a context. The first two fields are the header's `sp_context_start_`.
#[repr(C)]
pub(super) struct Leases {
    /// Unless it is [`NOBODYS`], the context is open and is not shared.
    current: AtomicPtr<Lease>,
    view: AtomicPtr<c_void>,
    /// Only the holder of the claim reaches it.
    history: UnsafeCell<History>,
}

#[derive(Default)]
struct History {
    /// With their tickets. They stay until the context goes, as their threads may still write them.
    leases: Vec<(usize, Box<Lease>)>,
    last_caller: Option<usize>,
    calls_to_go: u32,
}

impl Default for Leases {
    fn default() -> Self {
        Self { current: nobodys().into(), view: Default::default(), history: Default::default() }
    }
}

fn nobodys() -> *mut Lease {
    ptr::from_ref(&NOBODYS).cast_mut()
}

/// The right to use a context, for one call of the thread that has its lease.
#[repr(transparent)]
pub(super) struct Visit<'a>(&'a Lease);

impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Releases the call's work to the acquire in `withdraw`.
        self.0.0.store(ticket(), Release);
    }
}

impl Leases {
    #[inline(always)]
    fn current(&self) -> &Lease {
        // SAFETY: a lease lasts as long as its context. This acquires it from `offer`.
        unsafe { &*self.current.load(Acquire) }
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Option<Visit<'_>> {
        let lease = self.current();
        if lease.0.load(Relaxed) != ticket() {
            return None;
        }
        lease.0.store(IN_A_CALL, Relaxed);
        let visit = Visit(lease);
        // Its partner is the barrier in `withdraw`.
        compiler_fence(SeqCst);
        ptr::eq(self.current.load(Relaxed), lease).then_some(visit)
    }

    /// Leaves the holder of the claim alone with the context, unless a visit is under way.
    pub(super) fn withdraw(&self, _: &Claim<'_>) -> Outcome {
        let lease = self.current();
        if ptr::eq(lease, &NOBODYS) {
            return Ok(());
        }
        // Acquires from the end of the last visit.
        let holder = || Some(lease.0.load(Acquire)).filter(|&it| it != IN_A_CALL);
        let is_own = holder().ok_or(Failure::Busy)? == ticket();
        let lease = self.current.swap(nobodys(), Relaxed);
        if is_own {
            return Ok(());
        }
        let outcome = barrier().and_then(|()| holder().map(drop).ok_or(Failure::Busy));
        // Passes on the release in `offer`.
        outcome.inspect_err(|_| self.current.store(lease, Release))
    }

    /// Ends a call under the claim, on a context that is open and is not shared.
    pub(super) fn offer(&self, _: &mut Claim<'_>, view: NonNull<c_void>) {
        // SAFETY: the caller has the claim.
        let (history, ticket) = (unsafe { &mut *self.history.get() }, ticket());
        if history.last_caller.replace(ticket).is_some_and(|last| last != ticket) {
            history.calls_to_go = CALLS_FOR_A_LEASE;
        }
        history.calls_to_go = history.calls_to_go.saturating_sub(1);
        if history.calls_to_go != 0 || !*HAS_BARRIER {
            return;
        }
        let at = history.leases.iter().position(|it| it.0 == ticket).unwrap_or_else(|| {
            history.leases.push((ticket, Box::new(Lease(ticket.into()))));
            history.leases.len() - 1
        });
        self.view.store(view.as_ptr(), Relaxed);
        // Releases the lease to the acquire in `current`.
        self.current.store(ptr::from_ref(&*history.leases[at].1).cast_mut(), Release);
    }
}

static HAS_BARRIER: LazyLock<bool> =
    LazyLock::new(|| membarrier_query().contains_command(MembarrierCommand::PrivateExpedited));

/// Has each running thread of the process execute a full fence.
fn barrier() -> Outcome {
    loop {
        let done = match membarrier(MembarrierCommand::PrivateExpedited) {
            // Registering can take milliseconds, and most programs never get here.
            Err(Errno::PERM) => membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited)),
            done => done,
        };
        if done != Err(Errno::NOMEM) {
            return done.map_err(|cause| {
                let text = format!("cannot take the context from its thread: membarrier: {cause}");
                Failure::Described(SP_BUSY, text)
            });
        }
    }
}
