//! Work that any thread posts to a context.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use super::{Bytes, ClientState, Part, Protocol};
use crate::blocks::erased::{AnyState, InlineBox};
use crate::blocks::pool::Pool;
use crate::blocks::queue::WorkQueue;
use crate::blocks::storage::{Carver, room_for};
use crate::blocks::sync::AtomicU32;
use crate::counter::Counter;
use crate::engine::frame::Outcome;
use crate::engine::setup::Setup;
use crate::error::{Limit, Result};
use crate::protocols::Worker;
use crate::transport::bell::Reasons;
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(share),
    poll: Some(run),
    discard: Some(discard),
    ..Protocol::new(Part::Posts)
};

/// Posted work. It runs again after [`Outcome::Again`].
pub trait Task: Send + 'static {
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) -> Outcome;
}

#[derive(Default)]
struct Post {
    task: InlineBox,
    run: Option<unsafe fn(&mut InlineBox, &mut AnyState<'_>, &mut Worker<'_>) -> Outcome>,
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
}

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    let posts = setup.limits.posts;
    let client = room_for::<Posts<'_>>(1)
        + room_for::<Slot>(posts)
        + room_for::<AtomicU32>(posts)
        + Pool::room_for(posts)
        + room_for::<WorkQueue>(setup.limits.contexts);
    Bytes { client, ..Bytes::NONE }
}

fn share<'s>(client: &mut ClientState<'s>, carver: &mut Carver<'s>) -> Option<()> {
    let limits = &client.shared.setup.limits;
    let posts = Posts {
        slots: carver.table(limits.posts)?,
        links: carver.table(limits.posts)?,
        pool: Pool::carve(limits.posts, carver)?,
        queues: carver.table(limits.contexts)?,
    };
    client.posts = Some(carver.place(posts)?);
    Some(())
}

/// Drops the work that never ran.
fn discard(client: &mut ClientState<'_>) {
    for slot in client.posts.map_or(&[][..], |posts| posts.slots) {
        // SAFETY: `&mut ClientState` excludes every other user of the slots.
        unsafe { &mut *slot.0.get() }.task.clear();
    }
}

pub fn post<T: Task>(client: &ClientState<'_>, context: usize, task: T) -> Result<()> {
    client.shared.setup.admit_context(context)?;
    let posts = client.posts.ok_or_else(|| client.table.missing(Part::Posts))?;
    let index = posts.pool.take().ok_or(Limit::Posts.exhausted(posts.pool.capacity()))?;
    // SAFETY: we hold the index.
    let post = unsafe { &mut *posts.slots[index].0.get() };
    post.task.put(task);
    // SAFETY: called only on the box beside it, which holds a `T` for as long.
    post.run = Some(|task, state, worker| unsafe { task.get::<T>() }.run(state, worker));
    client.shared.count_submitted();
    posts.queues[context].push(posts.links, index);
    client.shared.ring(context, Reasons::WORK);
    Ok(())
}

/// Runs up to `budget` posted tasks, and says how many of them ended.
fn run(worker: &mut Worker<'_>, state: &mut AnyState<'_>, budget: usize) -> usize {
    let Some(posts) = worker.client.posts.filter(|_| !worker.has_left) else { return 0 };
    let (queue, mut ended) = (&posts.queues[worker.context], 0);
    if worker.posted.is_empty() {
        worker.posted = queue.take_all(posts.links);
    }
    for _ in 0..budget {
        let Some(index) = worker.posted.pop(posts.links) else { break };
        // SAFETY: the queue handed us the index.
        let post = unsafe { &mut *posts.slots[index].0.get() };
        // SAFETY: `post` stored the function together with its task.
        let outcome = post.run.map(|run| unsafe { run(&mut post.task, state, worker) });
        if outcome == Some(Outcome::Again) {
            queue.push(posts.links, index);
        } else {
            post.task.clear();
            posts.pool.give_back(index);
            worker.count(Counter::WorkRun);
            worker.ledger.end(1);
            ended += 1;
        }
    }
    if !worker.posted.is_empty() || !queue.is_empty() {
        worker.keep_polling();
    }
    ended
}
