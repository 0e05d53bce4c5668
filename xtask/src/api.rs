//! The snapshots of the two crates' public API.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::workspace;

const CRATES: [&str; 2] = ["standpipe", "standpipe_core"];
/// Rustdoc's JSON is unstable. Cargo itself must not see the switch, or it would rebuild everything.
const RUSTDOC: &str = r#"#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json "$@"
"#;
/// Traits that the compiler gives by itself, and that nobody is promised.
const UNPROMISED: [&str; 4] = ["Freeze", "UnsafeUnpin", "UnwindSafe", "StructuralPartialEq"];

pub fn run(sh: &Shell, write: bool) -> Result<()> {
    let (target, rustdoc) = (workspace::target_dir(), workspace::target_dir().join("json-rustdoc"));
    sh.write_file(&rustdoc, RUSTDOC)?;
    std::fs::set_permissions(&rustdoc, Permissions::from_mode(0o755))?;
    cmd!(sh, "cargo doc --workspace --no-deps").env("RUSTDOC", rustdoc).run()?;
    for name in CRATES {
        let listing = list(&target.join(format!("doc/{name}.json")))?;
        let snapshot = format!("snapshots/{name}.txt");
        if write {
            sh.write_file(snapshot, listing)?;
        } else {
            cmd!(sh, "diff -U0 {snapshot} -").stdin(listing).run().context(
                "the public API has changed. If nothing is removed or narrowed, run `cargo xtask api --write`",
            )?;
        }
    }
    Ok(())
}

fn list(json: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api =
        api.context("this Rust's documentation format needs another version of `public-api`")?;
    let is_promised = |line: &String| {
        !(line.starts_with("impl") && UNPROMISED.iter().any(|name| line.contains(name)))
    };
    Ok(api.items().map(|item| format!("{item}\n")).filter(is_promised).collect())
}
