//! Running one measuring program and reading what it prints.

use std::{collections::HashMap, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::Cmd;

/// The reading that every run has: nanoseconds from its start to its exit.
pub const WALL_TIME: &str = "wall time";
pub const RESIDENT_BYTES: &str = "resident_bytes";

/// A run's figures, by case.
pub struct Readings(HashMap<String, f64>);

impl Readings {
    pub fn take(command: &Cmd) -> Result<Self> {
        let start = Instant::now();
        let output = command.read()?;
        let wall_time = start.elapsed().as_nanos() as f64;
        let mut readings =
            Self::parse(&output).with_context(|| format!("`{command}` printed:\n{output}"))?;
        readings.0.insert(WALL_TIME.to_owned(), wall_time);
        Ok(readings)
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("a run gave no figure for `{name}`"))
    }

    fn parse(output: &str) -> Result<Self> {
        let mut figures = HashMap::new();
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
        }
        Ok(Self(figures))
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
    fn refuses_work_that_cost_nothing() {
        assert!(Readings::parse(r#"{"case":"put","ns_per_op":0}"#).is_err());
        assert!(Readings::parse(r#"{"case":"put","ns_per_op":null}"#).is_err());
    }
}
