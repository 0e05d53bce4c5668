//! A card's limits pick the shape of each piece, and every shape moves the right bytes.

use std::ops::RangeInclusive;

use standpipe::port::{Capabilities, CardLimits};
use standpipe_tests::party::pattern;
use standpipe_tests::placed::Placed;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::seeds;

use super::pair::{self, NONE, PAGE, Pieces, REGION, card, contents, pieces, plan, round_trip};

const SINKS: [Capabilities; 2] = [Capabilities::empty(), Capabilities::ALIGNED_SINK];
const GUARD: usize = 64;

/// Gets each length at each pair of skews. `start` says where, in two pages of the owner.
fn sweep(
    card: CardLimits,
    lens: RangeInclusive<usize>,
    skews: &'static [usize],
    start: fn(usize, usize) -> usize,
) {
    let is_sink_aligned = card.capabilities.contains(Capabilities::ALIGNED_SINK);
    for (seed, &remote_skew) in (0..).zip(skews) {
        let lens = lens.clone();
        pair::run(plan(seed, card), 2 * PAGE, move |party, _, theirs| {
            let (contents, cx) = (contents(2 * PAGE), &mut party.cx);
            let mut buffer = cx.client().buffer(vec![0; 3 * PAGE]);
            let aligned = buffer.as_ptr().addr().wrapping_neg() % 64;
            for (len, &skew) in lens.clone().flat_map(|len| skews.iter().map(move |it| (len, it))) {
                let (start, framed) = (start(remote_skew, len), GUARD + len + GUARD);
                let framed = &mut buffer[aligned + skew..][..framed];
                framed.fill(0xEE);
                let into = &mut framed[GUARD..][..len];
                let found = pieces(cx, |cx| Ok(cx.get(theirs.slice(start..), into)?))?;

                let case = (len, start, skew);
                assert!(*into == contents[start..][..len], "{case:?}");
                assert_eq!([&framed[..GUARD], &framed[GUARD + len..]], [[0xEE; GUARD]; 2]);
                let misfit = start | len | if is_sink_aligned { skew } else { 0 };
                let expected = match len {
                    0 => NONE,
                    _ if start % card.alignment + len <= card.bounce => {
                        Pieces { bounced: 1, ..NONE }
                    }
                    _ if misfit.is_multiple_of(card.alignment) => Pieces { zero_copy: 1, ..NONE },
                    _ => Pieces { composed: 1, ..NONE },
                };
                assert_eq!((found, cx.client().descriptors_in_use()), (expected, 0), "{case:?}");
            }
            Ok(())
        });
    }
}

#[test]
fn every_get_of_up_to_4200_bytes_at_every_alignment() {
    sweep(card(4, Capabilities::empty()), 0..=4200, &[0, 1, 2, 3], |skew, _| skew);
}

#[test]
fn the_same_where_the_sink_has_to_be_aligned() {
    sweep(card(4, Capabilities::ALIGNED_SINK), 0..=4200, &[0, 1, 2, 3], |skew, _| skew);
}

#[test]
fn gets_at_other_alignments_stay_inside_the_last_page() {
    let skews: [(_, &[_]); 4] =
        [(1, &[0, 1]), (2, &[0, 1]), (8, &[0, 1, 4, 7]), (64, &[0, 1, 32, 63])];
    for (alignment, skews) in skews {
        for mut card in SINKS.map(|sink| card(alignment, sink)) {
            card.bounce = 4 * alignment.max(2);
            let lens = 0..=card.bounce + 2 * alignment + 1;
            sweep(card, lens, skews, |skew, len| 2 * PAGE - skew - len);
        }
    }
}

/// Asserts the pieces of a put and of a get of each length, between aligned addresses.
fn assert_shapes(card: CardLimits, expected: Vec<(usize, Pieces, Pieces)>) {
    pair::run(plan(0, card), REGION, move |party, _, theirs| {
        for &(len, of_put, of_get) in &expected {
            let data = Placed::new(&pattern(party.me, len, len), PAGE, 0);
            let mut into = Placed::new(&vec![0; len], PAGE, 0);
            let put = pieces(&mut party.cx, |cx| Ok(cx.put(theirs, data.as_ref())?))?;
            let get = pieces(&mut party.cx, |cx| Ok(cx.get(theirs, into.as_mut())?))?;
            assert_eq!((put, get), (of_put, of_get), "{len} bytes");
            assert_bytes(into.as_ref(), data.as_ref());
            into.assert_guards();
        }
        Ok(())
    });
}

const BOUNCED: Pieces = Pieces { bounced: 1, ..NONE };
const ZERO_COPY: Pieces = Pieces { zero_copy: 1, ..NONE };

#[test]
fn the_default_limits_bounce_up_to_2048_bytes() {
    assert_eq!(CardLimits::DEFAULT.longest, 512 << 20);
    let shapes = [(1, BOUNCED), (2048, BOUNCED), (2049, ZERO_COPY), (REGION, ZERO_COPY)];
    assert_shapes(CardLimits::DEFAULT, shapes.map(|(len, shape)| (len, shape, shape)).into());
}

#[test]
fn only_puts_go_inline_and_longer_transfers_are_cut() {
    let mut card = CardLimits::DEFAULT;
    (card.inline, card.longest) = (32, PAGE);
    let (inline, four) = (Pieces { inline: 1, ..NONE }, Pieces { zero_copy: 4, ..NONE });
    let shapes = vec![
        (32, inline, BOUNCED),
        (33, BOUNCED, BOUNCED),
        (PAGE, ZERO_COPY, ZERO_COPY),
        (PAGE + 1, Pieces { inline: 1, ..ZERO_COPY }, Pieces { bounced: 1, ..ZERO_COPY }),
        (4 * PAGE, four, four),
    ];
    assert_shapes(card, shapes);
}

#[test]
fn pools_of_one_serve_any_number_of_transfers() {
    const LENS: [usize; 8] = [5, 3001, 100, 2 * REGION + 3, 2045, 4096, 9, 2500];
    for seed in seeds(10) {
        let mut card = card(4, SINKS[seed as usize % 2]);
        (card.inline, card.depth) = (8, 1);
        let mut plan = plan(seed, card);
        plan.limits.descriptors = [1, 16][seed as usize / 2 % 2];
        pair::run(plan, LENS.iter().sum(), |party, _, theirs| {
            let data = LENS.map(|len| pattern(party.me, len, len));
            let mut found = LENS.map(|len| vec![0; len]);
            let parts = (0..LENS.len()).map(|at| theirs.slice(LENS[..at].iter().sum::<usize>()..));
            let all = pieces(&mut party.cx, |cx| {
                let (mut puts, mut gets) = (parts.clone().zip(&data), parts.zip(&mut found));
                cx.scope(|scope| puts.try_for_each(|(to, data)| scope.put(to, data)))?;
                cx.scope(|scope| gets.try_for_each(|(from, into)| scope.get(from, into)))?;
                round_trip(cx, theirs, 0)
            })?;
            assert_eq!(found, data);
            let Pieces { inline, bounced, zero_copy, composed, rerouted } = all;
            assert!(inline * bounced * zero_copy * composed != 0 && rerouted == 0, "{all:?}");
            Ok(())
        });
    }
}
