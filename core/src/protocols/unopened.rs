//! Contexts that their rank never opened. Once it is finishing none will open, so context 0 opens
//! each that has mail, to refuse it. Their senders would otherwise wait for room or a reply for ever.

use super::{Part, Protocol, Worker};
use crate::blocks::erased::AnyState;
use crate::blocks::storage::room_for as room_for_values;
use crate::engine::ledger::Stage;
use crate::engine::setup::Setup;
use crate::engine::wait::BUDGET;

static HOOKS: Protocol = Protocol { poll: Some(poll), ..Protocol::new(Part::Unopened) };

/// A state for which no handler exists.
struct NeverOpened;

/// A context that only refuses. It is in that context's own storage.
pub struct Refuser<'s> {
    worker: Option<Worker<'s>>,
    next: Option<&'s mut Refuser<'s>>,
}

/// What each context's storage needs for this.
pub const fn room_for(setup: &Setup) -> usize {
    if setup.limits.contexts > 1 { room_for_values::<Refuser<'_>>(1) } else { 0 }
}

/// Has context 0 poll the others that were never opened, until [`stop`].
pub fn start(first: &mut Worker<'_>) {
    first.table.install(&HOOKS);
    first.has_pending_work = true;
}

/// Closes them, once the rank has left the job.
pub fn stop(first: &mut Worker<'_>) {
    first.table.remove(Part::Unopened);
    while let Some(refuser) = first.refusers.take() {
        (refuser.worker, first.refusers) = (None, refuser.next.take());
    }
}

fn poll(first: &mut Worker<'_>, _: &mut AnyState<'_>, _: usize) -> usize {
    for (context, ledger) in first.shared.ledgers.iter().enumerate() {
        if ledger.is_in(Stage::Unopened) || ledger.is_in(Stage::Refusing) {
            // Its mail rings its own bell, and not that of context 0.
            first.keep_polling();
            open_if_called(first, context);
        }
    }
    let (mut done, mut next) = (0, first.refusers.as_deref_mut());
    while let Some(Refuser { worker: Some(worker), next: rest }) = next {
        done += worker.poll(&mut AnyState::new(&mut NeverOpened), BUDGET);
        next = rest.as_deref_mut();
    }
    done
}

fn open_if_called(first: &mut Worker<'_>, context: usize) -> Option<()> {
    let client = first.client;
    let (claim, mut storage) =
        client.shared.has_mail(context).then(|| client.shared.claim(context))??;
    let refuser = storage.place(Refuser { worker: None, next: None })?;
    refuser.worker = Some(Worker::open(client, (claim, storage), Stage::Refusing)?);
    refuser.next = first.refusers.take();
    first.refusers = Some(refuser);
    Some(())
}
