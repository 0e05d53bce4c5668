//! The generated C header.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use xshell::Shell;

use crate::workspace;

/// Rust shares these, and changes them through cells. To C they are not constant.
const HANDLES: [&str; 4] = ["sp_client", "sp_context", "sp_vfio", "sp_window"];

pub fn path() -> PathBuf {
    workspace::root().join("capi/include/standpipe.h")
}

pub fn write(sh: &Shell) -> Result<()> {
    Ok(sh.write_file(path(), generate()?)?)
}

pub fn check(sh: &Shell) -> Result<()> {
    let is_fresh = sh.read_file(path())? == generate()?;
    ensure!(is_fresh, "standpipe.h is stale: run `cargo xtask capi --write-header`");
    let text = sh.read_file(path())?;
    let declarations = text.lines().filter(|line| line.starts_with(['s', 'v']));
    let calls = declarations.filter_map(|line| line.split_once(" sp_agent_")?.1.split_once('('));
    // A set-up is the same for both kinds of agent.
    for call in calls.filter(|call| !call.1.starts_with("struct sp_agent_setup")) {
        let is_renamed = text.contains(&format!(" sp_coherent_agent_{}\n", call.0));
        ensure!(is_renamed, "cbindgen.toml does not rename sp_agent_{}", call.0);
    }
    Ok(())
}

fn generate() -> Result<String> {
    let folder = workspace::root().join("capi");
    let config =
        cbindgen::Config::from_file(folder.join("cbindgen.toml")).map_err(|it| anyhow!(it))?;
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let mut bytes = Vec::new();
    builder.generate()?.write(&mut bytes);
    let text = HANDLES.iter().fold(String::from_utf8(bytes)?, |text, name| {
        text.replace(&format!("const struct {name} *"), &format!("struct {name} *"))
    });
    let (declarations, end) = text.rsplit_once("#endif").context("the header has no guard")?;
    let read = |name| std::fs::read_to_string(folder.join("c").join(name));
    Ok(format!("{declarations}{}\n{}\n#endif{end}", read("view.h")?, read("inline.h")?))
}
