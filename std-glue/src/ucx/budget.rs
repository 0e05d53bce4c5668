//! Divides what a rank may pin between its cards, its peers and itself.

use standpipe_core::firehose::{Amount, Budget};
use standpipe_core::port::{Capabilities, CardLimits, Setup};

const LARGEST_REGION: usize = 1 << 20;
/// Regions shrink until each peer's share has this many regions, or until regions are single pages.
const WANTED_SHARE: usize = 4;
const MOST_REGIONS: usize = 1 << 16;
const LARGEST_KEY: usize = 512;

/// Returns the pin budget and the cards' limits, which are the same on every rank, as `bytes` is.
/// Without room for bounce buffers there are no cards.
pub fn divide(
    bytes: usize,
    page: usize,
    setup: &Setup,
    has_atomics: bool,
) -> (Budget, Option<CardLimits>) {
    let contexts = setup.limits.contexts;
    // For atomics, a rank's own contexts are among its peers.
    let peers = setup.endpoints() - if has_atomics { 0 } else { contexts };
    let mut card = CardLimits::DEFAULT;
    card.capabilities = Capabilities::SEGMENTS;
    card.capabilities.set(Capabilities::ATOMICS, has_atomics);
    card.depth = card.depth.min(bytes / 8 / contexts / (2 * card.bounce)).max(1);
    let prepinned = contexts * card.prepinned_bytes(page);
    let rest = bytes.saturating_sub(prepinned);

    let wanted = rest / 2 / (WANTED_SHARE * peers.max(1));
    let region_bytes = (1 << wanted.clamp(1, LARGEST_REGION).ilog2()).max(page);
    // Local regions can be as small as a page.
    let mut budget = Budget::local(rest, (rest / page).min(MOST_REGIONS)).shared();
    (budget.page, budget.region_bytes, budget.loopback) = (page, region_bytes, has_atomics);
    budget.key_bytes = LARGEST_KEY.min(setup.limits.medium);
    budget.prepinned = Amount { bytes: prepinned.min(bytes), regions: contexts };
    (budget, (prepinned <= bytes).then_some(card))
}

#[cfg(test)]
mod tests {
    use standpipe_core::Limits;

    use super::*;

    #[test]
    fn the_parts_are_within_the_whole_and_peers_have_a_share_while_there_is_room() {
        for (ranks, contexts) in [(2, 1), (4, 4), (64, 1), (1024, 4)] {
            let mut setup = Setup::new(0, ranks, Limits::SMALL);
            setup.limits.contexts = contexts;
            for bytes in [0, 48 << 10, 6 << 20, 256 << 20, 16 << 30] {
                let (budget, card) = divide(bytes, 4096, &setup, true);
                assert!(budget.total().bytes <= bytes, "{budget:?}");
                let peers = ranks * contexts;
                if bytes >= 16 * 4096 * (peers + contexts) {
                    assert!(card.is_some() && budget.share(peers) >= WANTED_SHARE, "{budget:?}");
                }
            }
        }
    }
}
