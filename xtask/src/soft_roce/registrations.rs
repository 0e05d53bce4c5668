//! The guest kernel's trace of the memory that it pinned for verbs, held against the budget.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

/// Memory that a process exposed.
pub struct Table {
    process: u64,
    addresses: Range<u64>,
}

impl Table {
    /// Those that the program announced.
    pub fn all_in(console: &str) -> Result<Vec<Self>> {
        let parse = |line| {
            let (start, bytes) = (number_after(line, "address=")?, number_after(line, "bytes=")?);
            Some(Self { process: number_after(line, "process=")?, addresses: start..start + bytes })
        };
        let lines = console.lines().filter(|line| line.contains(" exposes "));
        lines.map(|line| parse(line).with_context(|| format!("cannot read `{line}`"))).collect()
    }
}

/// The memory regions that lay in the tables. UCX's own buffers lie elsewhere.
#[derive(Default)]
pub struct Account {
    pub registered: u64,
    pub released: u64,
    pub total_bytes: u64,
    pub peak_bytes: u64,
}

impl Account {
    /// Replays the events that `traced.sh` defines.
    pub fn replay(trace: &str, tables: &[Table]) -> Result<Self> {
        let kept = number_after(trace, "entries-written:").context("the guest gave no trace")?;
        ensure!(trace.contains(&format!(" {kept}/{kept} ")), "the trace overran its buffer");
        let (mut account, mut asked, mut live) = (Self::default(), HashMap::new(), HashMap::new());
        for line in trace.lines().filter(|line| !line.starts_with('#')) {
            let unreadable = || format!("cannot read the trace's line `{line}`");
            let field = |name| number_after(line, name).with_context(unreadable);
            // A thread's name may have spaces.
            let (thread, _) = line.split_once('(').with_context(unreadable)?;
            if line.contains(" asked: ") {
                let (process, address, bytes) = (field("(")?, field("address=")?, field("bytes=")?);
                let overlaps = |Table { process: owner, addresses }: &Table| {
                    *owner == process
                        && address < addresses.end
                        && addresses.start < address + bytes
                };
                asked.insert(thread, tables.iter().any(overlaps).then_some(bytes));
            } else if line.contains(" pinned: ") {
                if let Some(bytes) = asked.remove(thread).with_context(unreadable)? {
                    live.insert(field("umem=")?, bytes);
                    account.registered += 1;
                    account.total_bytes += bytes;
                    account.peak_bytes = account.peak_bytes.max(live.values().sum());
                }
            } else if live.remove(&field("umem=")?).is_some() {
                account.released += 1;
            }
        }
        Ok(account)
    }

    pub fn check(&self, tables: &[Table], budget: u64) -> Result<()> {
        let sizes = || tables.iter().map(|table| table.addresses.end - table.addresses.start);
        ensure!(sizes().min() >= Some(8 * budget), "less than 8 times the budget was exposed");
        ensure!(self.total_bytes >= sizes().sum(), "some exposed memory was never registered");
        ensure!(self.peak_bytes <= budget, "more than the budget was registered at once");
        ensure!(self.released == self.registered, "some regions were never released");
        Ok(())
    }
}

pub fn number_after(text: &str, name: &str) -> Option<u64> {
    let rest = text.split_once(name)?.1.trim_start();
    rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: u64 = 100;

    fn pin(process: u64, address: u64, umem: u64) -> String {
        let head = format!("  ucx progress 0-{process}  (  {process}) [001] ..... 9.96:");
        format!(
            "{head} asked: (ib_umem_get+0x0) address={address} bytes={BUDGET}\n\
             {head} pinned: (rxe_mr_init_user+0x4f <- ib_umem_get) umem={umem}\n"
        )
    }

    fn release(umem: u64) -> String {
        format!("  program-7  (  7) [000] ..... 9.97: released: (ib_umem_release) umem={umem}\n")
    }

    fn complaint(entries: &str, events: &[String]) -> Option<String> {
        let tables = Table::all_in("rank 0 exposes bytes=800 address=1000 process=7").unwrap();
        let trace = format!("# entries-in-buffer/entries-written: {entries} \n{}", events.concat());
        let verdict = Account::replay(&trace, &tables).and_then(|it| it.check(&tables, BUDGET));
        verdict.err().map(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_trace_of_regions_that_cover_the_table_within_the_budget_passes() {
        let sweep = Vec::from_iter((10..18).flat_map(|at| [pin(7, at * BUDGET, 1), release(1)]));
        let elsewhere = [pin(8, 1000, 2), pin(7, 900, 3), pin(7, 1800, 4)];
        assert_eq!(complaint("9/9", &[&elsewhere[..], &sweep].concat()), None);
        for (entries, events, expected) in [
            ("8/9", &sweep[..], "overran"),
            ("9/9", &sweep[..14], "never registered"),
            ("9/9", &sweep[..15], "never released"),
            ("9/9", &[&[pin(7, 1700, 2)], &sweep[..], &[release(2)]].concat(), "than the budget"),
        ] {
            assert!(complaint(entries, events).unwrap().contains(expected), "{expected}");
        }
    }
}
