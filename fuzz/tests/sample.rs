//! Each target on its samples, on seeded changes to them, and on the inputs that have found faults.

use std::thread;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use standpipe_fuzz::{TARGETS, Target};
use standpipe_tests::sim::{SEED, seeds};

const INPUTS: u64 = 500;

/// Says how to replay an input that panics.
struct Replay(u64);

impl Drop for Replay {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("replay: {SEED}={} cargo test -p standpipe-fuzz", self.0);
        }
    }
}

fn sample(target: &Target) -> Result<()> {
    let (samples, seeds) = ((target.samples)(), seeds(INPUTS));
    for (number, sample) in samples.iter().enumerate() {
        (target.run)(sample).with_context(|| format!("sample {number} is refused"))?;
    }
    target.faults()?.iter().for_each(|input| drop((target.run)(input)));
    let is_refused = |&&seed: &&u64| {
        let (mut rng, _replay) = (Rng::with_seed(seed), Replay(seed));
        let mut input = samples[rng.usize(..samples.len())].clone();
        (0..rng.u32(1..8)).for_each(|_| input = (target.mutate)(&mut rng, &input));
        (target.run)(&input).is_err()
    };
    ensure!(seeds.iter().filter(is_refused).count() >= seeds.len() / 8, "changes hardly matter");
    Ok(())
}

#[test]
fn every_parser_accepts_its_samples_and_survives_changes_to_them() -> Result<()> {
    TARGETS.iter().try_for_each(|target| {
        println!("{}", target.name);
        sample(target).context(target.name)
    })
}
