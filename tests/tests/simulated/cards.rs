//! Transfers by a strict card.

mod blocks;
mod interrupted;
pub mod pair;
mod pins;
mod segments;
mod shapes;
mod shares;

use standpipe::Counter;
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::party::pattern;
use standpipe_tests::placed::Placed;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Plan, seeds, simulate};

const LEN: usize = 6000;
const ROUNDS: usize = 10;

#[test]
fn random_transfers_follow_a_model() {
    for seed in seeds(60) {
        simulate(Plan::new(seed, 3, 1).with_cards(), |mut party, _| {
            let skew = party.rng.usize(..512);
            let theirs = party.expose(|| Placed::new(&[0; LEN], 512, skew))?[party.next.rank];
            let (mut model, mut buffer) = (vec![0; LEN], party.cx.client().buffer(vec![0; LEN]));
            let before =
                [Counter::PutsByCard, Counter::GetsByCard].map(|it| (it, party.cx.counter(it)));
            for round in 0..ROUNDS {
                let range = random_range(&mut party.rng, LEN);
                let data = pattern(party.me, round, range.len());
                model[range.clone()].copy_from_slice(&data);
                party.cx.put(theirs.slice(range), &data)?;
                let range = random_range(&mut party.rng, LEN);
                let into = &mut buffer[round..][..range.len().min(LEN - round)];
                party.cx.get(theirs.slice(range.clone()), into)?;
                assert_bytes(into, &model[range.start..][..into.len()]);
            }
            for (counter, before) in before {
                assert_eq!(party.cx.counter(counter) - before, ROUNDS as u64);
            }
            party.finish()
        });
    }
}
