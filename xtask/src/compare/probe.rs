//! Running one measuring program and reading what it prints.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::Cmd;

/// The reading that every run has: nanoseconds from its start to its exit.
pub const WALL_TIME: &str = "wall time";
pub const RESIDENT_BYTES: &str = "resident_bytes";

/// A run's figures, by case.
#[derive(Default)]
pub struct Readings {
    figures: HashMap<String, f64>,
    /// The cases whose timed transfers all went by a card, to memory that was pinned already.
    card_hits: HashSet<String>,
}

impl Readings {
    pub fn take(command: &Cmd) -> Result<Self> {
        let start = Instant::now();
        let output = command.read()?;
        let wall_time = start.elapsed().as_nanos() as f64;
        let mut readings =
            Self::parse(&output).with_context(|| format!("`{command}` printed:\n{output}"))?;
        readings.figures.insert(WALL_TIME.to_owned(), wall_time);
        Ok(readings)
    }

    /// With the figures of another run.
    pub fn and(mut self, other: Self) -> Self {
        self.figures.extend(other.figures);
        self
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.figures
            .get(name)
            .copied()
            .with_context(|| format!("a run gave no figure for `{name}`"))
    }

    pub fn ensure_card_hits(&self, case: &str) -> Result<()> {
        ensure!(
            self.card_hits.contains(case),
            "`{case}` missed a remote pin, or did not go by the card: see `ulimit -l`"
        );
        Ok(())
    }

    fn parse(output: &str) -> Result<Self> {
        let (mut figures, mut card_hits) = (HashMap::new(), HashSet::new());
        for line in output.lines() {
            // UCX writes its warnings to standard output.
            if !line.starts_with('{') {
                eprintln!("{line}");
                continue;
            }
            let object: Value = serde_json::from_str(line)?;
            let (name, value) = match object["case"].as_str() {
                Some(case) => (case, &object["ns_per_op"]),
                None => (RESIDENT_BYTES, &object[RESIDENT_BYTES]),
            };
            let value = value.as_f64().context("a line has no figure")?;
            ensure!(value > 0.0, "`{name}` cannot cost {value}");
            figures.insert(name.to_owned(), value);
            if object["path"] == "card" && object["remote_pins"]["misses"] == 0 {
                card_hits.insert(name.to_owned());
            }
        }
        Ok(Self { figures, card_hits })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_times_and_memory() -> Result<()> {
        let readings = Readings::parse(concat!(
            r#"{"case":"put","bytes":8,"ns_per_op":1.5}"#,
            "\n",
            r#"{"resident_bytes":4096}"#
        ))?;
        assert_eq!(readings.get("put")?, 1.5);
        assert_eq!(readings.get(RESIDENT_BYTES)?, 4096.0);
        assert!(readings.get("get").is_err());
        Ok(())
    }

    #[test]
    fn only_hits_by_the_card_pass_for_them() -> Result<()> {
        for (path, misses, passes) in
            [("card", 0, true), ("card", 1, false), ("card+messages", 0, false)]
        {
            let pins = serde_json::json!({"hits": 9, "misses": misses});
            let line = serde_json::json!({"case": "put", "ns_per_op": 1, "path": path, "remote_pins": pins});
            assert_eq!(Readings::parse(&line.to_string())?.ensure_card_hits("put").is_ok(), passes);
        }
        Ok(())
    }

    #[test]
    fn refuses_work_that_cost_nothing() {
        assert!(Readings::parse(r#"{"case":"put","ns_per_op":0}"#).is_err());
        assert!(Readings::parse(r#"{"case":"put","ns_per_op":null}"#).is_err());
    }
}
