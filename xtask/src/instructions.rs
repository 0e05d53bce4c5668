//! Counts the instructions of copies on aarch64, from QEMU's log of the blocks that it runs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::foreign::{Processor, Tools};

/// It has no SVE and no MOPS, and glibc gives it the `memcpy` that uses Advanced SIMD.
const PROCESSOR: &str = "neoverse-n1";
/// The most instructions, over `memcpy`'s.
const GOAL: f64 = 1.2;
/// A transfer that is shorter may miss the goal, by its checks. Its kernel may not.
const LEAST_HELD_BYTES: u64 = 1024;

/// One line of the output of `xtask/peers/copies`, with the instructions of each call that it names.
struct Case<'a> {
    name: &'a str,
    /// Bytes, or the elements of a shape.
    size: u64,
    counts: HashMap<&'a str, u64>,
}

impl Case<'_> {
    fn ratio(&self, ours: &str, reference: &str) -> f64 {
        self.counts[ours] as f64 / self.counts[reference] as f64
    }

    fn cell(&self, ours: &str, reference: &str) -> String {
        format!("{} ({:.2})", self.counts[ours], self.ratio(ours, reference))
    }
}

pub fn run(sh: &Shell) -> Result<()> {
    let folder = sh.create_temp_dir()?;
    let log = folder.path().join("log");
    let output = Tools::prepare(sh, Processor::Aarch64)?
        .cargo(sh, "run")
        .args(["--release", "-p", "standpipe-copies"])
        .env("QEMU_CPU", PROCESSOR)
        .env("QEMU_LOG", "in_asm,exec,nochain")
        .env("QEMU_LOG_FILENAME", &log)
        .read()?;
    let cases = cases(&output, &count_calls(BufReader::new(File::open(log)?))?)?;
    let (copies, shapes): (Vec<_>, Vec<_>) =
        cases.iter().partition(|it| it.counts.contains_key("kernel"));
    ensure!(!copies.is_empty() && !shapes.is_empty(), "the program has left cases out");
    println!("Instructions on an emulated {PROCESSOR}, and their ratios to the reference's.\n");
    print_tables(&copies, &shapes);
    judge(&copies)?;
    for case in shapes {
        let ratio = case.ratio("put", "loop-out").max(case.ratio("get", "loop-in"));
        ensure!(ratio <= 1.0, "{} takes {ratio:.2} times a plain loop's instructions", case.name);
    }
    Ok(())
}

fn print_tables(copies: &[&Case<'_>], shapes: &[&Case<'_>]) {
    println!("| Bytes | Alignment | `memcpy` | Kernel | Put | Get | Put, for each byte |");
    println!("|--:|---|--:|--:|--:|--:|--:|");
    for case in copies.iter().filter(|it| it.size.is_power_of_two()) {
        let Case { name, size, counts } = case;
        let [kernel, put] = ["kernel", "put"].map(|it| case.cell(it, "memcpy-out"));
        let (memcpy, get) = (counts["memcpy-out"], case.cell("get", "memcpy-in"));
        let each = counts["put"] as f64 / *size as f64;
        println!("| {size} | {name} | {memcpy} | {kernel} | {put} | {get} | {each:.3} |");
    }
    println!("\n| For each element | Plain loop | Put | Get |\n|---|--:|--:|--:|");
    for case in shapes {
        let each = |call| case.counts[call] as f64 / case.size as f64;
        let [put, get] = [("put", "loop-out"), ("get", "loop-in")]
            .map(|(ours, plain)| format!("{:.2} ({:.2})", each(ours), case.ratio(ours, plain)));
        println!("| {} | {:.2} | {put} | {get} |", case.name, each("loop-out"));
    }
    println!();
}

fn judge(copies: &[&Case<'_>]) -> Result<()> {
    for (ours, reference, held_from) in [
        ("kernel", "memcpy-out", 0),
        ("put", "memcpy-out", LEAST_HELD_BYTES),
        ("get", "memcpy-in", LEAST_HELD_BYTES),
    ] {
        let ratios = || copies.iter().map(|it| (it.size, it.ratio(ours, reference)));
        let worst = ratios().map(|(_, ratio)| ratio).fold(0.0, f64::max);
        let missed = ratios().filter(|&(_, ratio)| ratio > GOAL).map(|(size, _)| size).max();
        let verdict =
            missed.map_or("none is".into(), |size| format!("{size} bytes is the longest"));
        println!("{ours}: the worst length has {worst:.2}, and {verdict} over {GOAL}.");
        ensure!(
            missed.is_none_or(|size| size < held_from),
            "the {ours} has to hold from {held_from} bytes"
        );
    }
    Ok(())
}

fn cases<'a>(output: &'a str, counts: &[u64]) -> Result<Vec<Case<'a>>> {
    let (mut cases, mut counts) = (Vec::new(), counts.iter().copied());
    for line in output.lines() {
        let mut words = line.split(' ');
        let (name, size) = words.next().zip(words.next()).context("a line names no case")?;
        let calls = words.map(|call| Some((call, counts.next()?))).collect::<Option<_>>();
        let counts = calls.context("QEMU's log has fewer calls than the program made")?;
        cases.push(Case { name, size: size.parse()?, counts });
    }
    ensure!(counts.next().is_none(), "QEMU's log has more calls than the program made");
    Ok(cases)
}

/// The instructions of each call of a function named `counted_*`, up to its return to its caller.
///
/// QEMU lists a block's instructions when it translates it, each on a line that starts with its
/// address. It logs each run of a block as `Trace THREAD: HOST [BASE/ADDRESS/FLAGS/FLAGS] SYMBOL`.
fn count_calls(log: impl BufRead) -> Result<Vec<u64>> {
    let (mut lengths, mut listed) = (HashMap::new(), None);
    let (mut counts, mut caller, mut is_inside) = (Vec::new(), String::new(), false);
    for line in log.lines() {
        let line = line?;
        if line.starts_with("IN:") {
            listed = None;
        } else if let Some((address, _)) = line.strip_prefix("0x").and_then(|it| it.split_once(':'))
        {
            let first = *listed.get_or_insert(u64::from_str_radix(address, 16)?);
            // An instruction has four bytes.
            lengths.insert(first, (u64::from_str_radix(address, 16)? - first) / 4 + 1);
        } else if let Some(trace) = line.strip_prefix("Trace 0: ") {
            let (block, symbol) = trace.split_once(']').context("a trace has no block")?;
            if is_inside {
                is_inside = symbol != caller;
            } else if symbol.contains("counted_") {
                is_inside = true;
                counts.push(0);
            } else {
                symbol.clone_into(&mut caller);
            }
            if is_inside && let Some(count) = counts.last_mut() {
                let address = block.split('/').nth(1).context("a trace has no address")?;
                let length = lengths.get(&u64::from_str_radix(address, 16)?);
                *count += length.context("QEMU ran a block that it has not listed")?;
            }
        }
    }
    ensure!(!is_inside, "the last call in QEMU's log did not return");
    Ok(counts)
}
