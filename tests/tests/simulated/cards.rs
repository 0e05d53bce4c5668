//! Transfers by a strict card, with tiny budgets and pools.

use standpipe::Counter;
use standpipe_tests::conformance::transfers::random_range;
use standpipe_tests::party::pattern;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Plan, seeds, simulate};

const LEN: usize = 20_000;

#[test]
fn random_transfers_follow_a_model() {
    for seed in seeds(200) {
        simulate(Plan::new(seed, 3, 1).with_cards(), |mut party, _| {
            let exposed = party.cx.client().expose(vec![0_u8; LEN])?;
            let theirs = party.share(exposed.remote())?[party.next.rank];
            let (mut model, mut buffer) = (vec![0; LEN], party.cx.client().buffer(vec![0; LEN]));
            for round in 0..20 {
                let range = random_range(&mut party.rng, LEN);
                let data = pattern(party.me, round, range.len());
                model[range.clone()].copy_from_slice(&data);
                party.cx.put(theirs.slice(range), &data)?;
                let range = random_range(&mut party.rng, LEN);
                let into = &mut buffer[round..][..range.len().min(LEN - round)];
                party.cx.get(theirs.slice(range.clone()), into)?;
                assert_bytes(into, &model[range.start..][..into.len()]);
            }
            let counts = [Counter::PutsByCard, Counter::GetsByCard].map(|it| party.cx.counter(it));
            assert_eq!(counts, [20, 20]);
            party.sync()?;
            party.cx.withdraw(exposed).map_err(standpipe::Error::from)?;
            party.finish()
        });
    }
}
