//! Work that any thread posts to a context.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use super::Shared;
use crate::blocks::erased::{AnyState, Parcel};
use crate::blocks::pool::Pool;
use crate::blocks::queue::WorkQueue;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::Engine;
use crate::engine::counters::Counter;
use crate::engine::frame::Outcome;
use crate::engine::setup::Limits;
use crate::error::{Error, Limit, Result};
use crate::transport::bell::Reasons;

/// Posted work. It runs again after [`Outcome::Again`].
pub trait Task: Send + 'static {
    fn run(&mut self, state: &mut AnyState<'_>, engine: &mut Engine<'_>) -> Outcome;
}

#[derive(Default)]
struct Post {
    task: Parcel,
    run: Option<unsafe fn(&mut Parcel, &mut AnyState<'_>, &mut Engine<'_>) -> Outcome>,
}

#[derive(Default)]
struct Slot(UnsafeCell<Post>);

// SAFETY: a slot is used by the one holder of its index, which the pool and the queues hand on,
// and tasks are `Send`.
unsafe impl Sync for Slot {}

/// A rank's slots for posted work, and each context's queue of them.
pub struct Posts<'s> {
    slots: &'s [Slot],
    links: &'s [AtomicU32],
    pool: Pool<'s>,
    queues: &'s [WorkQueue],
    /// Counts as activity begun. The queue's release covers it.
    posted: AtomicU32,
}

impl<'s> Posts<'s> {
    pub const fn room_for(limits: &Limits) -> usize {
        room_for::<Slot>(limits.posts)
            + room_for::<AtomicU32>(limits.posts)
            + Pool::room_for(limits.posts)
            + room_for::<WorkQueue>(limits.contexts)
    }

    pub fn new(limits: &Limits, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self {
            slots: carver.table(limits.posts)?,
            links: carver.table(limits.posts)?,
            pool: Pool::carve(limits.posts, carver)?,
            queues: carver.table(limits.contexts)?,
            posted: AtomicU32::default(),
        })
    }

    pub fn posted(&self) -> u32 {
        self.posted.load(RELAXED)
    }
}

impl Shared<'_> {
    /// Drops the work that never ran. No context is open any more.
    pub fn discard_posts(&mut self) {
        for slot in self.posts().into_iter().flat_map(|posts| posts.slots) {
            // SAFETY: `&mut self` excludes every other user of the slots.
            unsafe { &mut *slot.0.get() }.task.clear();
        }
    }

    pub fn post<T: Task>(&self, context: usize, task: T) -> Result<()> {
        self.setup.admit_context(context)?;
        let posts = self.posts().ok_or(Error::MessagesOnly)?;
        let index = posts.pool.take().ok_or(Limit::Posts.exhausted(posts.pool.capacity()))?;
        // SAFETY: we hold the index.
        let post = unsafe { &mut *posts.slots[index].0.get() };
        post.task.put(task);
        // SAFETY: called only on the parcel beside it, which holds a `T` for as long.
        post.run = Some(|task, state, engine| unsafe { task.get::<T>() }.run(state, engine));
        posts.posted.fetch_add(1, RELAXED);
        posts.queues[context].push(posts.links, index);
        self.ring(context, Reasons::WORK);
        Ok(())
    }
}

impl Engine<'_> {
    /// Runs up to `budget` posted tasks, and says how many of them ended.
    pub fn run_posts(&mut self, state: &mut AnyState<'_>, budget: usize) -> usize {
        let Some(posts) = self.shared.posts() else { return 0 };
        let Some(queue) = posts.queues.get(self.context) else { return 0 };
        let Some(upkeep) = &mut self.upkeep else { return 0 };
        if upkeep.posted.is_empty() {
            upkeep.posted = queue.take_all(posts.links);
        }
        let mut ended = 0;
        for _ in 0..budget {
            let next = self.upkeep.as_mut().and_then(|it| it.posted.pop(posts.links));
            let Some(index) = next else { break };
            // SAFETY: the queue handed us the index.
            let post = unsafe { &mut *posts.slots[index].0.get() };
            // SAFETY: `Shared::post` stored the function together with its task.
            let outcome = post.run.map(|run| unsafe { run(&mut post.task, state, self) });
            if outcome == Some(Outcome::Again) {
                queue.push(posts.links, index);
            } else {
                post.task.clear();
                posts.pool.give_back(index);
                self.count(Counter::WorkRun);
                self.ledger.end(1);
                ended += 1;
            }
        }
        self.restless =
            self.upkeep.as_ref().is_some_and(|it| !it.posted.is_empty()) || !queue.is_empty();
        self.has_chores |= self.restless;
        ended
    }
}
