//! Holds the core's unsafe code to the files that docs/architecture.md lists.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

const SOURCES: &str = "core/src";
const MANUAL: &str = "docs/architecture.md";
const HEADING: &str = "## Unsafe code";

pub fn check(sh: &Shell) -> Result<()> {
    let manual = sh.read_file(MANUAL)?;
    let (_, section) = manual.split_once(HEADING).context("the manual lists no unsafe code")?;
    let rows = section.lines().take_while(|line| !line.starts_with("## "));
    let listed: BTreeSet<_> = rows
        .filter_map(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_owned()))
        .collect();

    let (root, mut found) = (sh.current_dir().join(SOURCES), BTreeSet::new());
    let mut paths = vec![root.clone()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(sh.read_dir(path)?);
        } else if sh.read_file(&path)?.contains("unsafe_code") {
            let name = path.strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
            // The attribute would cover every file below it too.
            let has_children =
                name == "lib.rs" || name.ends_with("mod.rs") || path.with_extension("").is_dir();
            ensure!(!has_children, "{SOURCES}/{name} allows unsafe code for the modules below it");
            found.insert(name);
        }
    }
    let unlisted = Vec::from_iter(found.difference(&listed));
    ensure!(unlisted.is_empty(), "{unlisted:?} allow unsafe code, and {MANUAL} does not list them");
    let stale = Vec::from_iter(listed.difference(&found));
    ensure!(stale.is_empty(), "{MANUAL} lists {stale:?}, which allow no unsafe code");
    Ok(())
}
