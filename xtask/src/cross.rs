//! Builds of the core for bare-metal targets.

use anyhow::Result;
use xshell::Shell;

use crate::bare_metal::{CORTEX_M3, Target};
use crate::barriers;

/// Each target with the features it needs: without compare-and-swap, a critical section.
const TARGETS: [(&str, &[&str]); 3] = [
    ("thumbv6m-none-eabi", &["critical-section"]),
    (CORTEX_M3, &[]),
    ("riscv32imc-unknown-none-elf", &["critical-section"]),
];
/// Nothing runs these builds.
const UNOPTIMISED: &str = "--config=profile.release.package.standpipe-core.opt-level=0";

pub fn run(sh: &Shell) -> Result<()> {
    for (triple, needed) in TARGETS {
        let target = Target::prepare(sh, triple)?;
        for logging in [None, Some(&"defmt")] {
            let features = needed.iter().chain(logging);
            target
                .cargo(sh, "build")
                .args(["-p", "standpipe-core", UNOPTIMISED])
                .args(features.map(|feature| format!("--features={feature}")))
                .run()?;
        }
    }
    barriers::check(sh)
}
