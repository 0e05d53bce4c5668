//! Divides what a rank may pin between its cards, its blocks, and firehose.

use standpipe_core::firehose::{Amount, Budget};
use standpipe_core::port::{Capabilities, CardLimits, Setup};

/// What firehose gets of a budget that has room for it beside the whole segment.
const FIREHOSE_BYTES: usize = 256 << 20;
/// Firehose can serve blocks too, so it gets all of a budget this small.
const LEAST_FIREHOSE_BYTES: usize = 1 << 20;
/// What UCX pins for one context on one RDMA device, with a margin.
const UCX_BYTES: usize = 64 << 20;
/// Enough for the 26 neighbours of a cell in three dimensions, and a few more.
const SHARERS: usize = 32;
/// Regions are as large as leaves each of those this many, within these bounds.
const WANTED_SHARE: usize = 4;
const LARGEST_REGION: usize = 1 << 20;
const SMALL_REGION: usize = 128 << 10;
const MOST_REGIONS: usize = 1 << 13;
const MOST_BLOCKS: usize = 1 << 12;
const LARGEST_KEY: usize = 512;

fn most_blocks(setup: &Setup) -> usize {
    setup.limits.allocations.min(MOST_BLOCKS)
}

/// What a full segment takes. Blocks that share a page each pin it.
fn segment_bytes(setup: &Setup, page: usize) -> usize {
    let segment = usize::try_from(setup.limits.segment).unwrap_or(usize::MAX);
    segment.saturating_add(2 * page * most_blocks(setup)).min(isize::MAX as usize / 2)
}

/// The segment and firehose, as far as the memlock `limit` allows. Each of the `cards` registers
/// the memory again, and has buffers of UCX's own.
pub fn default_bytes(setup: &Setup, page: usize, cards: usize, limit: Option<usize>) -> usize {
    let contexts = setup.limits.contexts;
    let wanted = segment_bytes(setup, page)
        + FIREHOSE_BYTES
        + contexts * CardLimits::DEFAULT.prepinned_bytes(page);
    let Some(each) = limit.and_then(|limit| limit.checked_div(cards)) else { return wanted };
    wanted.min(each.saturating_sub(contexts.saturating_mul(UCX_BYTES)).max(each / 8))
}

/// Returns the pin budget and the cards' limits. Neither depends on the size of the job. Without
/// room for bounce buffers there are no cards.
pub fn divide(
    bytes: usize,
    page: usize,
    setup: &Setup,
    has_atomics: bool,
) -> (Budget, Option<CardLimits>) {
    let contexts = setup.limits.contexts;
    let mut card = CardLimits::DEFAULT;
    card.capabilities = Capabilities::SEGMENTS;
    card.capabilities.set(Capabilities::ATOMICS, has_atomics);
    card.depth = card.depth.min(bytes / 8 / contexts / (2 * card.bounce)).max(1);
    let prepinned = contexts * card.prepinned_bytes(page);
    let rest = bytes.saturating_sub(prepinned);

    let quarter = (rest / 4).clamp(LEAST_FIREHOSE_BYTES, FIREHOSE_BYTES).min(rest);
    let cached = rest.saturating_sub(segment_bytes(setup, page)).max(quarter);
    // Local regions can be as small as a page.
    let mut budget = Budget::local(cached, (cached / page).min(MOST_REGIONS)).shared();
    let of_peers = |regions| budget.peers.bytes / regions;
    let wanted = of_peers(WANTED_SHARE * SHARERS).max(SMALL_REGION.min(of_peers(2 * WANTED_SHARE)));
    budget.region_bytes = (1 << wanted.clamp(1, LARGEST_REGION).ilog2()).max(page);
    budget.sharers = SHARERS;
    (budget.page, budget.loopback) = (page, has_atomics);
    budget.key_bytes = LARGEST_KEY.min(setup.limits.medium);
    budget.prepinned = Amount { bytes: prepinned.min(bytes), regions: contexts };
    budget.blocks = Amount { bytes: (rest - cached) / page * page, regions: most_blocks(setup) };
    (budget, (prepinned <= bytes).then_some(card))
}

#[cfg(test)]
mod tests {
    use standpipe_core::Limits;

    use super::*;

    const PAGE: usize = 4096;
    const SEGMENT: usize = 1 << 30;

    fn setup(ranks: usize, contexts: usize) -> Setup {
        let mut setup = Setup::new(0, ranks, Limits::SMALL);
        (setup.limits.contexts, setup.limits.segment) = (contexts, SEGMENT as u64);
        setup
    }

    #[test]
    fn the_parts_are_within_the_whole_and_do_not_shrink_as_the_job_grows() {
        for bytes in [0, 48 << 10, 6 << 20, 256 << 20, 2 << 30] {
            let (budget, card) = divide(bytes, PAGE, &setup(2, 4), true);
            assert!(budget.total().bytes <= bytes, "{budget:?}");
            assert_eq!(divide(bytes, PAGE, &setup(1 << 20, 4), true), (budget, card));
            assert!(bytes < 1 << 20 || (card.is_some() && budget.share(4 << 20) != 0));
        }
    }

    #[test]
    fn the_default_covers_the_segment_where_the_limit_allows() {
        let setup = setup(1024, 2);
        for (cards, limit) in [(1, None), (0, Some(8 << 20)), (2, Some(3 << 30))] {
            let (budget, _) =
                divide(default_bytes(&setup, PAGE, cards, limit), PAGE, &setup, false);
            assert!(budget.blocks.bytes >= SEGMENT, "{budget:?}");
            assert_eq!((budget.region_bytes, budget.share(2046), budget.sharers), (1 << 20, 6, 32));
        }
    }

    #[test]
    fn the_default_leaves_room_for_ucx_on_every_card() {
        assert_eq!(default_bytes(&setup(2, 2), PAGE, 1, Some(1 << 30)), 896 << 20);
        assert_eq!(default_bytes(&setup(2, 2), PAGE, 4, Some(1 << 30)), 128 << 20);
        assert_eq!(default_bytes(&setup(2, 1), PAGE, 1, Some(64 << 20)), 8 << 20);
    }
}
