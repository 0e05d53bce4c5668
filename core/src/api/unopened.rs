//! Contexts that their rank never opened. Once it is finishing none will open, so context 0 opens
//! each that has mail, to refuse it. Their senders would otherwise wait for room or a reply for ever.

use super::client::Client;
use super::context::Runtime;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::room_for;
use crate::engine::Engine;
use crate::engine::counters::Stage;
use crate::engine::setup::Setup;
use crate::engine::wait::BUDGET;

/// A state for which no handler exists.
struct NeverOpened;

/// It is in its context's own storage.
struct Refuser<'s> {
    runtime: Option<Runtime<'s>>,
    next: Option<&'s mut Refuser<'s>>,
}

#[derive(Default)]
pub struct Refusers<'s> {
    /// It is set once the rank is finishing.
    client: Option<&'s Client<'s>>,
    first: Option<&'s mut Refuser<'s>>,
}

impl<'s> Refusers<'s> {
    /// What each context's storage needs for this.
    pub const fn room_for(setup: &Setup) -> usize {
        if setup.limits.contexts > 1 { room_for::<Refuser<'_>>(1) } else { 0 }
    }

    pub fn start(&mut self, client: &'s Client<'s>) {
        self.client = Some(client);
    }

    /// Polls them from context 0, and says how many things got done.
    pub fn poll(&mut self, engine: &mut Engine<'_>) -> usize {
        let Some(client) = self.client else { return 0 };
        for (index, ledger) in client.shared.ledgers.iter().enumerate() {
            if ledger.is_in(Stage::Unopened) || ledger.is_in(Stage::Refusing) {
                // Its mail rings its own bell, and not that of context 0.
                engine.keep_looking();
                self.open_if_called(client, index);
            }
        }
        let (mut done, mut next) = (0, self.first.as_deref_mut());
        while let Some(Refuser { runtime: Some(runtime), next: rest }) = next {
            done += runtime.driver(AnyState::new(&mut NeverOpened)).poll_quietly(BUDGET);
            next = rest.as_deref_mut();
        }
        done
    }

    fn open_if_called(&mut self, client: &'s Client<'s>, index: usize) -> Option<()> {
        let mut share = client.shared.has_mail(index).then(|| client.shares.claim(index))??;
        let refuser = share.place(Refuser { runtime: None, next: None })?;
        refuser.runtime = Some(Runtime::open(client, index, share, Stage::Refusing).ok()?);
        refuser.next = self.first.take();
        self.first = Some(refuser);
        Some(())
    }

    /// Closes them, once the rank has left the job.
    pub fn close(&mut self) {
        self.client = None;
        while let Some(refuser) = self.first.take() {
            (refuser.runtime, self.first) = (None, refuser.next.take());
        }
    }
}
