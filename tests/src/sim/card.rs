//! A strict network card. Each operation lands after a delay of its own, so they end out of order.
//!
//! It checks an operation as it lands, and refuses one that is too long, misaligned, unregistered,
//! stale or beyond its rights. Unless the peer is gone, that also fails the test.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use standpipe::Life;
use standpipe::firehose::{Mode, Region};
use standpipe::port::{Action, Capabilities, Card, CardLimits, Change, Operation, Update};
use standpipe_test_support::platform::Start;

use super::world::{State, World};

struct InFlight {
    operation: Operation,
    target: Start,
    lands: u64,
    inline: Vec<u8>,
}

pub struct SimCard {
    world: Arc<World>,
    limits: CardLimits,
    start: Start,
    context: usize,
    in_flight: Vec<InFlight>,
}

// SAFETY: the whole simulation runs on one thread.
unsafe impl Send for SimCard {}

impl SimCard {
    pub fn new(world: Arc<World>, limits: CardLimits, start: Start, context: usize) -> Self {
        Self { world, limits, start, context, in_flight: Vec::new() }
    }

    fn check(
        &self,
        state: &State,
        InFlight { operation, target, .. }: &InFlight,
    ) -> Result<(), &'static str> {
        let (Operation { action, remote, local, len, .. }, limits) = (*operation, &self.limits);
        let ensure = |holds: bool, fault| holds.then_some(()).ok_or(fault);
        let (remote, local, budget) =
            (remote as usize, local.addr().get(), self.world.plan.budget());
        ensure(
            len != 0
                && len <= if action == Action::PutInline { limits.inline } else { limits.longest },
            "its length",
        )?;
        let sink = if limits.capabilities.contains(Capabilities::ALIGNED_SINK) { local } else { 0 };
        match action {
            Action::Get => {
                ensure((remote | len | sink).is_multiple_of(limits.alignment), "misaligned")?
            }
            Action::Atomic(_) => {
                ensure(matches!(len, 4 | 8) && (remote | local).is_multiple_of(len), "misaligned")?
            }
            _ => {}
        }
        let theirs = state.registry.owners_key(self.start, self.context, operation.remote_key);
        let allows = |owner, key, address, writable| {
            let key = (budget.mode != Mode::Pages).then_some(key);
            state.registry.allows(owner, key, Region { address, len, writable }, budget.page)
        };
        ensure(
            allows(*target, theirs.ok_or("a stale key")?, remote, action != Action::Get),
            "remote bytes unregistered",
        )?;
        let is_pinned = || allows(self.start, operation.local_key, local, action != Action::Put);
        ensure(action == Action::PutInline || is_pinned(), "local bytes unregistered")
    }
}

fn updated(old: u64, Update { change, operand, expected, .. }: Update) -> u64 {
    match change {
        Change::Get => old,
        Change::CompareSwap if old != expected => old,
        Change::Swap | Change::CompareSwap => operand,
        Change::Add => old.wrapping_add(operand),
        Change::And => old & operand,
        Change::Or => old | operand,
        Change::Xor => old ^ operand,
        _ => panic!("a card was asked for {change:?}"),
    }
}

/// # Safety
/// Both sides of the operation are registered, so their pages are there.
unsafe fn carry_out(InFlight { operation, inline, .. }: &InFlight) {
    let remote = ptr::with_exposed_provenance_mut::<u8>(operation.remote as usize);
    let (local, len) = (operation.local.as_ptr(), operation.len);
    // SAFETY: by the caller's promise; no other context runs meanwhile.
    unsafe {
        match operation.action {
            Action::PutInline => remote.copy_from(inline.as_ptr(), len),
            Action::Put => remote.copy_from(local, len),
            Action::Atomic(update) => {
                let mut old = 0_u64;
                ptr::from_mut(&mut old).cast::<u8>().copy_from(remote, len);
                local.copy_from(remote, len);
                remote.copy_from(updated(old, update).to_le_bytes().as_ptr(), len);
            }
            _ => local.copy_from(remote, len),
        }
    }
}

// SAFETY: memory is touched only in `reap`, for an operation that then ends, and only once the
// registry has vouched for it.
unsafe impl Card for SimCard {
    fn limits(&self) -> CardLimits {
        self.limits
    }

    fn reaches(&self, _rank: usize) -> bool {
        true
    }

    unsafe fn post(&mut self, operation: Operation) -> bool {
        let mut state = self.world.state();
        // The queue is short, and is sometimes full for no reason.
        if self.in_flight.len() > self.limits.depth || state.rng.u32(0..8) == 0 {
            return false;
        }
        let mut inline = Vec::new();
        if operation.action == Action::PutInline {
            // SAFETY: the local bytes are valid during this call.
            inline.extend(unsafe {
                std::slice::from_raw_parts(operation.local.as_ptr(), operation.len)
            });
        }
        let target = (operation.rank, state.presence[operation.rank].epoch);
        let lands = state.after_delay() + self.world.plan.latency.as_nanos() as u64;
        self.in_flight.push(InFlight { operation, target, lands, inline });
        true
    }

    fn reap(&mut self) -> Option<(u32, bool)> {
        let mut state = self.world.state();
        let due = self.in_flight.iter().enumerate().filter(|(_, it)| it.lands <= state.now);
        let (place, _) = due.min_by_key(|(_, it)| it.lands).filter(|_| !state.are_cards_stalled)?;
        let landing = self.in_flight.swap_remove(place);
        let (rank, epoch) = landing.target;
        let is_there = |(rank, epoch): Start| {
            let presence = state.presence[rank];
            presence.life == Life::Alive && presence.epoch == epoch
        };
        // A key from before a restart goes stale before the context hears of it, and a rank that
        // is lost has its grants taken back while it may still run.
        let (is_excused, checked) =
            (epoch != 0 || !is_there(self.start), self.check(&state, &landing));
        let has_landed = is_there((rank, epoch)) && checked.is_ok();
        match checked {
            // SAFETY: it has just been checked.
            Ok(()) if has_landed => unsafe { carry_out(&landing) },
            Err(fault) if is_there((rank, epoch)) && !is_excused => {
                state.refusals.push(format!("{fault}: {:?}", landing.operation));
            }
            _ => {}
        }
        Some((landing.operation.id, has_landed))
    }

    fn abort(&mut self, rank: usize) {
        self.in_flight.retain(|it| it.operation.rank != rank);
    }
}
