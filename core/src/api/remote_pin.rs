//! Pins of peers' exposed memory, for a driver that moves the data itself.

use core::marker::PhantomData;
use core::mem;

use bitflags::bitflags;
use bytemuck::Pod;

use super::client::Client;
use super::context::Context;
use super::driver::{Awaited as Reason, Driver};
use super::message::Message;
use super::outbox::Outbox;
use super::pointer::Remote;
use crate::blocks::cache::table::{Pages, Table};
use crate::blocks::cache::{Access, Holds, Key, Mode};
use crate::blocks::erased::AnyState;
use crate::counter::Counter;
use crate::engine::unwinding::leave_on_panic;
use crate::error::{Error, Limit, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::registry::ClientId;
use crate::protocols::firehose::remote::{RemotePins, Status};
use crate::protocols::firehose::waiter::{Awaited, PinCallback, PinWaiter};
use crate::protocols::firehose::{self, Call};
use crate::protocols::memory::Span;
use crate::protocols::{ClientState, card};

bitflags! {
    /// How [`Context::start_pin`] completes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PinFlags: u32 {
        /// A hit returns the pin, and the callback never runs.
        const RETURN_IF_PINNED = 1;
        /// The callback runs as the answer to a move arrives, instead of from a later poll.
        const COMPLETE_IN_HANDLER = 1 << 1;
        /// The remote callback runs as the move arrives, instead of from a later poll. The callback
        /// also runs at once if the owner has no descriptor or no slot for posted work.
        const CALL_IN_HANDLER = 1 << 2;
    }
}

/// A range of a peer's memory that stays pinned, and cannot be withdrawn, until this is dropped.
///
/// A remote pin borrows nothing, so a context's state can keep it. Any thread, interrupt or handler
/// may drop it, also after its client. That sends nothing: the region stays cached.
#[derive(Debug)]
#[must_use = "the pin ends when this is dropped"]
pub struct RemotePin {
    client: ClientId,
    context: usize,
    holds: Holds,
    span: Span,
    address: u64,
    key: Key,
    access: Access,
    sent_move: bool,
}

impl RemotePin {
    /// The range that is pinned.
    pub fn range(&self) -> Remote<u8> {
        Remote::new(self.span)
    }

    /// The first byte of the range, in its owner's address space.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// What [`Pinner::bind`](crate::firehose::Pinner::bind) gave: in page mode, for the first page.
    pub fn key(&self) -> Key {
        self.key
    }

    /// What the owner allows.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Whether the pin sent no move of its own, so that its remote callback never ran.
    pub fn was_hit(&self) -> bool {
        !self.sent_move
    }

    fn hit(worker: &Worker<'_>, span: Span) -> Result<Option<Self>> {
        let (remote, wanted) = check(worker, &span)?;
        let Some(holds) = firehose::find(remote, wanted, span.generation) else { return Ok(None) };
        let pin = Self::conclude(worker, Awaited { holds, span, sent_move: false }).transpose()?;
        match pin {
            Some(_) => worker.count(Counter::RemoteHits),
            None => remote.release(holds),
        }
        Ok(pin)
    }

    /// `None` while a move is pending. An error releases the holds.
    fn conclude(worker: &Worker<'_>, awaited: Awaited) -> Option<Result<Self>> {
        let (remote, client) = (&worker.pins.as_ref()?.remote, worker.client.pinning?.client);
        let (Awaited { holds, span, sent_move }, context) = (awaited, worker.context);
        let found =
            remote.locate(holds, &span, Access::Read)?.inspect_err(|_| remote.release(holds));
        Some(found.map(|at| {
            let (address, key, access) = (at.address, at.key, at.access);
            Self { client, context, holds, span, address, key, access, sent_move }
        }))
    }

    /// As `drop`, but the client's own pins are spared the way through the registry.
    fn release(self, client: &ClientState<'_>) {
        if let Some(pinning) = client.pinning.filter(|pinning| pinning.client == self.client) {
            self.release_in(&pinning.remote_tables[self.context]);
            mem::forget(self);
        }
    }

    fn release_in(&self, table: &Table<'_>) {
        table.chains.drain(self.holds, |slot| table.release_from_anywhere(slot));
    }
}

impl Drop for RemotePin {
    fn drop(&mut self) {
        self.client.visit(self.context, |table| self.release_in(table));
    }
}

impl Client<'_> {
    /// Drops remote pins. For this client's own, that takes fewer atomic steps than `drop` does.
    pub fn release_pins(&self, pins: impl IntoIterator<Item = RemotePin>) {
        pins.into_iter().for_each(|pin| pin.release(&self.state));
    }
}

impl Outbox<'_> {
    /// As [`Client::release_pins`].
    pub fn release_pins(&self, pins: impl IntoIterator<Item = RemotePin>) {
        self.worker.read(|worker, _| pins.into_iter().for_each(|pin| pin.release(worker.client)));
    }
}

/// A remote pin is of another rank's exposed memory, and within the budget's `region_bytes`. A hit
/// sends nothing. A miss is one round trip to context 0 of the owner, and evicts the coldest
/// region that this context has of it.
impl<S: 'static> Context<'_, S> {
    /// Pins a range, and polls until its owner has answered.
    ///
    /// If every region of the share is held by pins that are not released, the call fails with
    /// [`Error::Exhausted`].
    pub fn pin<T: Pod>(&mut self, range: Remote<T>) -> Result<RemotePin> {
        check(&self.worker, &range.span)?;
        let mut driver = self.driver();
        let awaited = driver.hold(range.span, None)?;
        let reason = Reason::Pin(range.rank());
        let waited = driver.wait_for(reason, |worker| RemotePin::conclude(worker, awaited).map(Ok));
        waited.inspect_err(|_| release(driver.worker, awaited.holds))?
    }

    /// Holds a range if all of it is pinned already. This call neither sends nor waits.
    pub fn try_pin<T: Pod>(&mut self, range: Remote<T>) -> Result<Option<RemotePin>> {
        RemotePin::hit(&self.worker, range.span)
    }

    /// As [`Context::try_pin`] for a piece that starts at the lowest pinned byte of a range, which
    /// can be of any size. [`RemotePin::range`] says which piece.
    pub fn try_pin_partial<T: Pod>(&mut self, range: Remote<T>) -> Result<Option<RemotePin>> {
        let (worker, span) = (&self.worker, range.span);
        let (remote, wanted) = check(worker, &span)?;
        let most = firehose::most_pages(remote, worker.shared.geometry.max_frame());
        let Some(pages) = lowest_run(remote, span, wanted, most) else { return Ok(None) };
        let [start, end] =
            [pages.first, pages.end].map(|page| page as u64 * remote.budget.page as u64);
        let skip = start.saturating_sub(span.offset());
        let piece = span.part(skip, span.len.min(end - span.offset()) - skip);
        self.try_pin(Remote::<u8>::new(piece))
    }

    /// Starts a pin, whose `done` runs with the context's state from a later poll. The callback can
    /// capture up to 48 bytes. Any number of pins can wait for one move.
    ///
    /// This call polls while there is no room for the move. If the call fails, `done` never runs.
    pub fn start_pin<T: Pod>(
        &mut self,
        range: Remote<T>,
        flags: PinFlags,
        done: impl FnOnce(&mut S, &mut Outbox<'_>, Result<RemotePin>) + Send + 'static,
    ) -> Result<Option<RemotePin>> {
        self.driver().start_pin(range.span, flags, None, Done(done, PhantomData))
    }

    /// As [`Context::start_pin`]. If this call sends a move, the owner runs the handler of
    /// `message` with up to 64 bytes of `arguments`: after it has pinned, and before it answers.
    ///
    /// That handler cannot reply. If it cannot run, the error comes back through [`Context::poll`].
    pub fn start_pin_calling<T: Pod, A: Pod>(
        &mut self,
        range: Remote<T>,
        flags: PinFlags,
        (message, arguments): (Message<A>, &A),
        done: impl FnOnce(&mut S, &mut Outbox<'_>, Result<RemotePin>) + Send + 'static,
    ) -> Result<Option<RemotePin>> {
        Limit::CallbackArguments.admit(size_of::<A>(), firehose::MAX_ARGUMENT_BYTES)?;
        let is_eager = flags.contains(PinFlags::CALL_IN_HANDLER);
        let call = Call::new(message.number(), bytemuck::bytes_of(arguments), is_eager);
        self.driver().start_pin(range.span, flags, Some(call), Done(done, PhantomData))
    }
}

/// A block's regions end with the block, whoever holds them, so only a card's transfers pin those.
fn check<'e, 's>(worker: &'e Worker<'s>, span: &Span) -> Result<(&'e RemotePins<'s>, Pages)> {
    let checked = firehose::check(worker, span)?;
    if worker.keys.is_some() && !span.is_exposed() { Err(Error::NotExposed) } else { Ok(checked) }
}

fn release(worker: &Worker<'_>, holds: Holds) {
    worker.pins.iter().for_each(|pins| pins.remote.release(holds));
}

/// The bound pages that start at the lowest one of `wanted`, as far as one pin can have them.
fn lowest_run(remote: &RemotePins<'_>, span: Span, wanted: Pages, most: usize) -> Option<Pages> {
    let lowest = remote.lowest(span.rank as usize, wanted, span.generation)?;
    if remote.budget.mode == Mode::Regions {
        return Some(lowest);
    }
    let is_bound = |&page: &usize| {
        let mut notes = remote.table.around(wanted.page(page)).map(|seen| remote.notes[seen.slot]);
        notes.any(|note| {
            note.generation == span.generation && matches!(note.status, Status::Bound { .. })
        })
    };
    let more = (lowest.end..wanted.end.min(lowest.first + most)).take_while(is_bound).count();
    Some(Pages { end: lowest.end + more, ..lowest })
}

impl Driver<'_, '_> {
    /// Polls while the ring is full, or while work in flight has the whole share.
    fn hold(&mut self, span: Span, call: Option<Call<'_>>) -> Result<Awaited> {
        let rank = span.rank as usize;
        let awaited = self.insist(rank, |worker| {
            match leave_on_panic(worker.shared, || firehose::hold(worker, &span, call)) {
                Err(Error::Exhausted { .. }) if card::is_busy_with(worker, rank) => {
                    Err(Error::WouldBlock)
                }
                held => held,
            }
        })?;
        if !awaited.sent_move {
            self.worker.count(Counter::RemoteHits);
        }
        Ok(awaited)
    }

    fn start_pin(
        &mut self,
        span: Span,
        flags: PinFlags,
        call: Option<Call<'_>>,
        done: impl PinCallback,
    ) -> Result<Option<RemotePin>> {
        check(self.worker, &span)?;
        // A hit that is returned needs no room among the waiters.
        if flags.contains(PinFlags::RETURN_IF_PINNED)
            && let Some(pin) = RemotePin::hit(self.worker, span)?
        {
            return Ok(Some(pin));
        }
        if self.worker.shared.setup.limits.descriptors == 0 {
            return Err(Limit::Descriptors.exhausted(0));
        }
        // Only this call adds a waiter, so the room lasts.
        self.wait_for(Reason::Other("room among the pins that wait"), |worker| {
            worker
                .pins
                .as_ref()
                .is_none_or(|it| it.waiters.len() < it.waiters.capacity())
                .then_some(Ok(()))
        })?;
        let awaited = self.hold(span, call)?;
        // The waits may have brought the pin.
        if flags.contains(PinFlags::RETURN_IF_PINNED)
            && let Some(pin) = RemotePin::conclude(self.worker, awaited)
        {
            return pin.map(Some);
        }
        let is_eager = flags.contains(PinFlags::COMPLETE_IN_HANDLER);
        firehose::await_pin(self.worker, PinWaiter::new(awaited, is_eager, done));
        Ok(None)
    }
}

struct Done<S, F>(F, PhantomData<fn(&mut S)>);

impl<S, F> PinCallback for Done<S, F>
where
    S: 'static,
    F: FnOnce(&mut S, &mut Outbox<'_>, Result<RemotePin>) + Send + 'static,
{
    fn run(self, state: &mut AnyState<'_>, worker: &mut Worker<'_>, awaited: Awaited) {
        // The callback runs on the context that started the pin, and once no move is pending.
        if let Some((state, pin)) = state.get().zip(RemotePin::conclude(worker, awaited)) {
            (self.0)(state, &mut Outbox::new(worker), pin);
        }
    }
}
