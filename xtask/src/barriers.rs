//! Checks in the core's assembly that a window has each architecture's full-system barrier.
//!
//! No emulator reorders accesses, so only the instructions can show it. The host and the C API
//! reach a window through this same code, and a host has a second form of it for ordinary memory.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::Shell;

use crate::bare_metal::{CORTEX_M3, RISCV32, Target};

struct Architecture {
    triple: &'static str,
    features: &'static str,
    barrier: &'static str,
    /// Whether a release store falls short of the barrier, so that accesses in place need that too.
    has_narrow_release: bool,
}

const ARCHITECTURES: [Architecture; 4] = [
    Architecture {
        triple: "aarch64-unknown-none",
        features: "",
        barrier: "dsb sy",
        has_narrow_release: true,
    },
    Architecture {
        triple: "armv7a-none-eabi",
        features: "",
        barrier: "dsb sy",
        has_narrow_release: true,
    },
    Architecture { triple: CORTEX_M3, features: "", barrier: "dsb sy", has_narrow_release: false },
    Architecture {
        triple: RISCV32,
        features: "critical-section",
        // It is how the assembler writes `fence iorw, iorw`.
        barrier: "fence",
        has_narrow_release: true,
    },
];

/// A function, as parts of its symbol, and the fewest barriers in it or in its callees.
type Expected = (&'static [&'static str], usize);

const ON_ALL: [Expected; 3] = [
    // The payload, the rest of the slot, and its mark.
    (&["WindowLink", "6commit"], 3),
    (&["WindowLink", "9has_frame"], 1),
    (&["WindowLink", "7release"], 1),
];
/// A put and a get on a mapped segment.
const IN_PLACE: [Expected; 1] = [(&["7planner4copy"], 2)];

/// The weakly ordered host on which the link for ordinary memory is checked.
const HOST: &str = "aarch64-unknown-linux-gnu";
/// Only that link has any barrier in these.
const IN_ORDINARY_MEMORY: [Expected; 2] = [
    // The payload, the rest of the slot, its mark, and the sleep flag.
    (&["WindowLink", "12commit_parts"], 4),
    // The peer's header, and a lane.
    (&["WindowLink", "10needs_poll"], 2),
];

/// The callees that count: those of one frame or one copy, and not the rest of the link.
const HELPERS: [&str; 4] = ["10with_lanes", "6window5hooks", "6window5lanes", "6Fences"];

pub fn check(sh: &Shell) -> Result<()> {
    for Architecture { triple, features, barrier, has_narrow_release } in ARCHITECTURES {
        let assembly = assemble(sh, triple, features)?;
        let functions = functions_of(&assembly);
        for (parts, least) in
            ON_ALL.into_iter().chain(IN_PLACE.into_iter().filter(|_| has_narrow_release))
        {
            let mut symbols = functions.keys();
            let symbol = symbols.find(|symbol| parts.iter().all(|part| symbol.contains(part)));
            let symbol = symbol.with_context(|| format!("{triple} has no function {parts:?}"))?;
            let found = count(&functions, symbol, barrier, &mut BTreeSet::new());
            ensure!(found >= least, "on {triple}, {symbol} has {found} of {least} `{barrier}`");
        }
        println!("{triple}: windows use `{barrier}`");
    }
    let assembly = assemble(sh, HOST, "")?;
    let functions = functions_of(&assembly);
    for (parts, least) in IN_ORDINARY_MEMORY {
        let symbols = functions.keys().filter(|it| parts.iter().all(|part| it.contains(part)));
        let counts = symbols.map(|it| count(&functions, it, "dsb sy", &mut BTreeSet::new()));
        let found = counts.max().unwrap_or(0);
        ensure!(found >= least, "on {HOST}, {parts:?} has {found} of {least} `dsb sy`");
    }
    println!("{HOST}: so do windows in ordinary memory");
    Ok(())
}

fn assemble(sh: &Shell, triple: &'static str, features: &str) -> Result<String> {
    // The new path also makes Cargo compile again.
    let folder = TempDir::new()?;
    let file = folder.path().join("core.s");
    Target::prepare(sh, triple)?
        .cargo(sh, "rustc")
        .args(["-p", "standpipe-core", "--features", features, "--", "-Copt-level=s"])
        .arg(format!("--emit=asm={}", file.display()))
        .run()?;
    Ok(sh.read_file(file)?)
}

/// Each function's instructions, with single spaces, by its symbol.
fn functions_of(assembly: &str) -> BTreeMap<&str, Vec<String>> {
    let (mut functions, mut symbol) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in assembly.lines() {
        match line.strip_suffix(':') {
            Some(label) if label.starts_with('_') => symbol = label,
            _ => functions
                .entry(symbol)
                .or_default()
                .push(Vec::from_iter(line.split_whitespace()).join(" ")),
        }
    }
    functions
}

/// The barriers in a function, and in those that it calls by name. `callers` ends recursion.
fn count<'a>(
    functions: &BTreeMap<&'a str, Vec<String>>,
    symbol: &'a str,
    barrier: &str,
    callers: &mut BTreeSet<&'a str>,
) -> usize {
    if !callers.insert(symbol) {
        return 0;
    }
    let mut found = 0;
    for line in &functions[symbol] {
        let callee = line.split_once(' ').and_then(|(_, operand)| functions.get_key_value(operand));
        let helper = callee.filter(|(name, _)| HELPERS.iter().any(|part| name.contains(part)));
        found += usize::from(line == barrier)
            + helper.map_or(0, |(name, _)| count(functions, name, barrier, callers));
    }
    callers.remove(symbol);
    found
}
