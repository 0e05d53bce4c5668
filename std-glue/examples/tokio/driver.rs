//! A context that Tokio's tasks share, and the one task that polls it.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use standpipe::{Context, Error, Handle, Readiness};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

pub type Cx = Context<'static, ()>;

pub struct Driver {
    context: Mutex<Cx>,
    /// Any call on the context undoes its arming, so the driving task has to hear of it.
    was_used: Notify,
    polls: AtomicU64,
}

impl Driver {
    pub fn new(context: Cx) -> Self {
        Self { context: Mutex::new(context), was_used: Notify::new(), polls: AtomicU64::new(0) }
    }

    /// Starts an operation, and awaits it with the context free for other tasks.
    pub async fn perform<B, E: Into<Error>>(
        &self,
        start: impl FnOnce(&mut Cx) -> Result<Handle<'static, B>, E>,
    ) -> Result<B, Error> {
        let started = start(&mut self.lock()).map_err(Into::into);
        self.was_used.notify_one();
        Ok(started?.await?)
    }

    /// Completes the tasks' operations and serves the other ranks, until something fails.
    pub async fn drive(&self, readiness: Readiness) -> Result<Infallible> {
        // SAFETY: a `Readiness` owns its descriptor, and keeps the same one open until it is dropped.
        let readiness = unsafe { AsyncFd::register_with_interest(readiness, Interest::READABLE) }?;
        loop {
            if self.poll_and_arm(readiness.get_ref())? {
                tokio::select! {
                    // Cleared before the next arming, so that no arrival after that is missed.
                    ready = readiness.readable() => ready?.clear_ready(),
                    () = self.was_used.notified() => {}
                }
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    pub fn polls(&self) -> u64 {
        self.polls.load(Ordering::Relaxed)
    }

    pub fn into_context(self) -> Cx {
        self.context.into_inner().expect("no task has panicked")
    }

    /// Says whether there is nothing to do until the descriptor is readable.
    fn poll_and_arm(&self, readiness: &Readiness) -> Result<bool, Error> {
        let mut cx = self.lock();
        self.polls.fetch_add(1, Ordering::Relaxed);
        cx.poll()?;
        Ok(readiness.arm(&mut cx))
    }

    fn lock(&self) -> MutexGuard<'_, Cx> {
        self.context.lock().expect("no task has panicked")
    }
}
