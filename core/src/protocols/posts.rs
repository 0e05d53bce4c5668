//! Work that any thread posts to a context.

use super::{Bytes, ClientState, Part, Protocol};
use crate::blocks::erased::{AnyState, Erases, Inbox, InlineDyn, Mailboxes};
use crate::blocks::storage::Carver;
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
    open: Some(|worker, _| {
        worker.posted = worker.client.posts.as_ref()?.inbox(worker.context);
        Some(())
    }),
    poll: Some(run),
    discard: Some(discard),
    ..Protocol::new(Part::Posts)
};

/// Posted work. It runs again after [`Outcome::Again`].
pub trait Task: Send + 'static {
    fn run(&mut self, state: &mut AnyState<'_>, worker: &mut Worker<'_>) -> Outcome;
}

impl<T: Task> Erases<T> for dyn Task {
    fn erase(task: &mut T) -> &mut Self {
        task
    }
}

/// A rank's slots for posted work, and each context's queue of them.
pub type Posts<'s> = Mailboxes<'s, InlineDyn<dyn Task>>;
pub type Posted<'s> = Inbox<'s, InlineDyn<dyn Task>>;

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    Bytes { client: Posts::room_for(setup.limits.posts, setup.limits.contexts), ..Bytes::NONE }
}

fn share<'s>(client: &mut ClientState<'s>, carver: &mut Carver<'s>) -> Option<()> {
    let limits = &client.shared.setup.limits;
    client.posts = Some(Posts::carve(limits.posts, limits.contexts, carver)?);
    Some(())
}

/// Drops the work that never ran.
fn discard(client: &mut ClientState<'_>) {
    if let Some(posts) = &mut client.posts {
        posts.values_mut().for_each(InlineDyn::clear);
    }
}

pub fn post<T: Task>(client: &ClientState<'_>, context: usize, task: T) -> Result<()> {
    let setup = client.shared.setup;
    setup.admit_context(context)?;
    let posts = client.posts.as_ref().ok_or_else(|| client.table.missing(Part::Posts))?;
    let mut post = posts.take().ok_or(Limit::Posts.exhausted(setup.limits.posts))?;
    post.value().put(task);
    client.shared.count_submitted();
    post.send(context);
    client.shared.ring(context, Reasons::WORK);
    Ok(())
}

/// Runs up to `budget` posted tasks, and says how many of them ended.
fn run(worker: &mut Worker<'_>, state: &mut AnyState<'_>, budget: usize) -> usize {
    let Some(posted) = worker.posted.as_mut().filter(|_| !worker.engine.has_left) else { return 0 };
    posted.collect();
    let mut ended = 0;
    for _ in 0..budget {
        let Some(mut post) = worker.posted.as_mut().and_then(Inbox::pop) else { break };
        if post.value().get().map(|task| task.run(state, worker)) == Some(Outcome::Again) {
            post.send(worker.context);
        } else {
            post.value().clear();
            post.give_back();
            worker.count(Counter::WorkRun);
            worker.ledger.end(1);
            ended += 1;
        }
    }
    if worker.posted.as_ref().is_some_and(|posted| !posted.is_empty()) {
        worker.keep_polling();
    }
    ended
}
