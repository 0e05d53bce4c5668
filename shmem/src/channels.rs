//! The Standpipe contexts that carry what is no plain copy, and which one an OpenSHMEM context has.
//!
//! Without threads there is one. Otherwise the first serves peers and runs collectives, the second
//! is the default context's, and contexts that the program makes get the others.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use spin::mutex::SpinMutex;
use standpipe::{Context, Error, Job, Result, SharedContext, Triggers};

use crate::call::Call;
use crate::rosters::{Ctx, Team};

/// How many a PE has under `SHMEM_THREAD_MULTIPLE`, in a job that needs any.
pub const WITH_THREADS: usize = 10;
const DEFAULT: usize = 1;
/// About as long as a poll of the watchdog takes.
const RETRY: Duration = Duration::from_micros(20);

pub type Cx = Context<'static, ()>;
type Shared = SharedContext<'static, 'static, ()>;

enum Access {
    /// A thread makes its progress.
    Served(&'static Shared),
    /// Only the watchdog polls it besides. With no thread to alert, letting go needs no fence.
    Unserved(SpinMutex<&'static mut Cx>),
}

/// A context behind a lock.
#[repr(align(128))]
pub struct Channel {
    context: Access,
    /// A non-blocking atomic on a neighbour's variable may be in flight, which a copy could overtake.
    /// Relaxed: it changes under the lock, and the program orders an operation before its quiet.
    has_strays: AtomicBool,
}

impl Channel {
    #[inline]
    pub fn try_with<R>(&self, body: impl FnOnce(&mut Cx) -> R) -> R {
        let (mut served, mut unserved);
        body(match &self.context {
            Access::Served(shared) => {
                served = shared.lock();
                &mut served
            }
            Access::Unserved(lock) => {
                unserved = loop {
                    match lock.try_lock() {
                        Some(guard) => break guard,
                        None => thread::sleep(RETRY),
                    }
                };
                &mut unserved
            }
        })
    }

    #[inline]
    pub fn with<R>(&self, call: &Call, body: impl FnOnce(&mut Cx) -> Result<R, Error>) -> R {
        call.must(self.try_with(body))
    }

    /// Polls if the context is free, and says whether anything got done.
    pub fn try_poll(&self) -> Result<bool, Error> {
        let polled = match &self.context {
            Access::Served(shared) => shared.try_lock().map(|mut cx| cx.poll()),
            Access::Unserved(lock) => lock.try_lock().map(|mut cx| cx.poll()),
        };
        Ok(polled.transpose()?.is_some_and(|done| done != 0))
    }

    pub fn note_stray(&self) {
        self.has_strays.store(true, Relaxed);
    }

    #[inline]
    pub fn has_strays(&self) -> bool {
        self.has_strays.load(Relaxed)
    }

    pub fn flush(&self, call: &Call) {
        self.with(call, |cx| cx.flush().inspect(|()| self.has_strays.store(false, Relaxed)));
    }
}

#[derive(Default)]
pub struct Channels {
    pub all: Vec<Channel>,
    /// The OpenSHMEM contexts that the program has made, and has not destroyed.
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    live: Vec<Ctx>,
    serial: usize,
}

impl Channels {
    /// Lends `body` the contexts, each with a thread for its progress if `are_served`.
    ///
    /// # Safety
    /// The channels are dropped before `body` returns, and so is all that they have lent.
    pub unsafe fn share(
        mut self,
        (job, contexts): (&Job, &mut [Context<'_, ()>]),
        are_served: bool,
        body: impl FnOnce(Self),
    ) -> Result<()> {
        let Some((first, others)) = contexts.split_first_mut() else {
            body(self);
            return Ok(());
        };
        let go_on = |context| {
            self.all.push(Channel { context, has_strays: false.into() });
            // SAFETY: by the caller's promise.
            unsafe { self.share((job, others), are_served, body) }
        };
        if !are_served {
            // SAFETY: only the lifetimes change, and by the caller's promise those are kept.
            let context = unsafe { mem::transmute::<&mut Context<'_, ()>, &mut Cx>(first) };
            return go_on(Access::Unserved(SpinMutex::new(context)));
        }
        job.share(first, |shared| {
            shared.enable(Triggers::ARRIVAL);
            // SAFETY: as above.
            go_on(Access::Served(unsafe {
                mem::transmute::<&SharedContext<'_, '_, ()>, &Shared>(shared)
            }))
        })?
    }

    /// The one that serves peers, and runs collectives.
    #[inline]
    pub fn first(&self) -> &Channel {
        &self.all[0]
    }

    #[inline]
    pub fn of_default(&self) -> &Channel {
        self.all.get(DEFAULT).unwrap_or(self.first())
    }

    #[inline]
    pub fn of(&self, call: &Call, ctx: Ctx) -> &Channel {
        match ctx.channel() {
            0 => self.of_default(),
            index => call.must(self.all.get(index).ok_or("the context was never made")),
        }
    }

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes an OpenSHMEM context, on the channel that has the fewest.
    pub fn open(&self, team: Team) -> Ctx {
        let made = &mut *self.made();
        let users = |&index: &usize| made.live.iter().filter(|it| it.channel() == index).count();
        let channel = (DEFAULT + 1..self.all.len()).min_by_key(users).unwrap_or(0);
        made.serial += 1;
        let ctx = Ctx::new(team, channel, made.serial);
        made.live.extend((channel != 0).then_some(ctx));
        ctx
    }

    /// Forgets the OpenSHMEM contexts that `picks`, and gives those that had a channel of their own.
    pub fn close(&self, mut picks: impl FnMut(Ctx) -> bool) -> Vec<Ctx> {
        self.made().live.extract_if(.., |&mut ctx| picks(ctx)).collect()
    }
}
