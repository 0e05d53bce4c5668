//! The trial that gives a peer its best settings.

use anyhow::{Context, Result};
use xshell::Cmd;

use super::stats::Quartiles;

/// How many candidates enter each stage, and how many passes it makes over them.
const STAGES: [(usize, usize); 3] = [(usize::MAX, 3), (4, 3), (2, 4)];

/// Settings are words: `NAME=VALUE` for the environment, or an option of the program.
pub fn apply<'a>(command: Cmd<'a>, settings: &str) -> Cmd<'a> {
    settings.split_whitespace().fold(command, |command, word| match word.split_once('=') {
        Some((name, value)) => command.env(name, value),
        None => command.arg(word),
    })
}

/// The candidate of least cost. One that cannot run here is reported and dropped.
pub fn fastest<C: std::fmt::Debug>(
    candidates: Vec<C>,
    mut cost: impl FnMut(&C) -> Result<f64>,
) -> Result<C> {
    let mut field: Vec<_> = candidates.into_iter().map(|candidate| (candidate, vec![])).collect();
    for (places, passes) in STAGES {
        field.truncate(places);
        for _ in 0..passes {
            field.retain_mut(|(candidate, costs)| {
                cost(candidate)
                    .map(|cost| costs.push(cost))
                    .inspect_err(|error| eprintln!("dropping {candidate:?}: {error:#}"))
                    .is_ok()
            });
        }
        // Noise only adds time, so the low end says most about a setting.
        let score = |costs: &[f64]| Quartiles::of(costs.iter().copied()).lower;
        field.sort_by(|(_, a), (_, b)| score(a).total_cmp(&score(b)));
    }
    let (winner, _) = field.into_iter().next().context("the peer ran with none of its settings")?;
    Ok(winner)
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    #[test]
    fn the_cheapest_working_candidate_wins() -> Result<()> {
        let winner = fastest(vec![9, 1, 7, 5, 8, 3], |&candidate| {
            ensure!(candidate != 1, "unsupported");
            Ok(f64::from(candidate))
        })?;
        assert_eq!(winner, 3);
        Ok(())
    }

    #[test]
    fn a_peer_that_never_runs_is_an_error() {
        assert!(fastest(vec![1, 2], |_| bail!("unsupported")).is_err());
    }
}
