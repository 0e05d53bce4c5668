//! A job of two ranks, in which rank 0 works on what rank 1 has exposed.

use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::{Amount, Budget, Key};
use standpipe::port::{Capabilities, CardLimits};
use standpipe::{Counter, Remote};
use standpipe_tests::party::{Cx, Party, pattern};
use standpipe_tests::placed::Placed;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Pairs, Plan, Sim, simulate};

pub const OWNER: usize = 1;
pub const PAGE: usize = 4096;
pub const REGION: usize = 4 * PAGE;

/// The default limits, but for the alignment, and pools that are quicker to search.
pub fn card(alignment: usize, capabilities: Capabilities) -> CardLimits {
    let mut card = CardLimits::DEFAULT;
    (card.alignment, card.capabilities, card.depth) = (alignment, capabilities, 4);
    card
}

/// Each rank has four regions for itself, and four for the other. Segments are not mapped.
pub fn plan(seed: u64, card: CardLimits) -> Plan {
    let mut budget = Budget::local(4 * REGION, 4);
    (budget.peers, budget.region_bytes) = (budget.victim, REGION);
    budget.key_bytes = size_of::<Key>();
    budget.prepinned = Amount { bytes: card.prepinned_bytes(PAGE), regions: 1 };
    let mut plan = Plan::new(seed, 2, 1).with_cards().unmapped();
    (plan.rings, plan.budget, plan.card) = (Pairs::All, Some(budget), Some(card));
    plan.limits.descriptors = 16;
    plan
}

/// What the owner's memory starts out with.
pub fn contents(len: usize) -> Vec<u8> {
    pattern(OWNER.into(), 0, len)
}

/// Exposes [`contents`] from the start of a region, and gives the owner's.
pub fn expose(party: &mut Party<'_>, len: usize) -> Result<Remote<u8>> {
    Ok(party.expose(|| Placed::new(&contents(len), REGION, 0))?[OWNER])
}

/// Runs `work` on `len` bytes of the owner, which only serves. Nothing may be left over.
pub fn run(
    plan: Plan,
    len: usize,
    work: impl Fn(&mut Party<'_>, &Sim, Remote<u8>) -> Result<()> + 'static,
) {
    simulate(plan, move |mut party, sim| {
        let (theirs, bounce_buffers) = (expose(&mut party, len)?, sim.pinned_pages(party.me.rank));
        if party.me.rank != OWNER {
            work(&mut party, sim, theirs)?;
        }
        party.withdraw()?;
        assert!(sim.pinned_pages(party.me.rank).iter().all(|it| bounce_buffers.contains(it)));
        party.finish()
    });
}

/// Pieces by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pieces {
    pub inline: u64,
    pub bounced: u64,
    pub zero_copy: u64,
    pub composed: u64,
    pub rerouted: u64,
}

pub const NONE: Pieces = Pieces { inline: 0, bounced: 0, zero_copy: 0, composed: 0, rerouted: 0 };

/// The pieces that `act` makes.
pub fn pieces<'s>(cx: &mut Cx<'s>, act: impl FnOnce(&mut Cx<'s>) -> Result<()>) -> Result<Pieces> {
    use Counter::{CardBounced, CardComposed, CardInline, CardRerouted, CardZeroCopy};
    let kinds = [CardInline, CardBounced, CardZeroCopy, CardComposed, CardRerouted];
    let before = kinds.map(|kind| (kind, cx.counter(kind)));
    act(cx)?;
    let [inline, bounced, zero_copy, composed, rerouted] =
        before.map(|(kind, before)| cx.counter(kind) - before);
    Ok(Pieces { inline, bounced, zero_copy, composed, rerouted })
}

/// Puts fresh bytes, and asserts that a get finds them.
pub fn round_trip(cx: &mut Cx<'_>, at: Remote<u8>, salt: usize) -> Result<()> {
    let (data, mut found) = (pattern(cx.endpoint(), salt, at.len()), vec![0; at.len()]);
    cx.put(at, &data)?;
    cx.get(at, &mut found)?;
    assert_bytes(&found, &data);
    Ok(())
}

/// Polls for long enough that all which can happen has.
pub fn linger(cx: &mut Cx<'_>, sim: &Sim) -> Result<()> {
    for _ in 0..200 {
        sim.stall(Duration::from_micros(20));
        cx.poll()?;
    }
    Ok(())
}
