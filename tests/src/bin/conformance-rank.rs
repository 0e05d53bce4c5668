//! Runs one conformance case as a job of processes: its own, or those of the launcher above it.

use std::env;

use anyhow::{Context, Result, bail};
use standpipe_tests::party::Path;
use standpipe_tests::paths::{Carrier, Memory, Paths};
use standpipe_tests::{conformance, hosted};

const USAGE: &str = "usage: conformance-rank TOPIC::CASE RANKS CONTEXTS Mapped|Messages|ExposedAttach|ExposedMessages|Ucx|ExposedUcx SEED";

fn main() -> Result<()> {
    let args = Vec::from_iter(env::args().skip(1));
    let [name, ranks, contexts, path, seed] = &args[..] else { bail!(USAGE) };
    let case = conformance::find(name).with_context(|| format!("there is no case {name}"))?;
    let paths = match path.as_str() {
        "Mapped" => Path::Mapped.into(),
        "Messages" => Path::Messages.into(),
        "ExposedAttach" => Paths::with_exposed_plots(Carrier::Attach),
        "ExposedMessages" => Paths::with_exposed_plots(Carrier::Messages),
        "Ucx" => Paths::over_ucx(Memory::Segment),
        "ExposedUcx" => Paths::over_ucx(Memory::Exposed),
        _ => bail!(USAGE),
    };
    let (config, seed) = (hosted::config(contexts.parse()?, paths), seed.parse()?);
    let job = config.spawn(ranks.parse()?)?;
    hosted::within_patience(move || hosted::run_rank(&job, case, paths, seed))
}
