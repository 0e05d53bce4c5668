//! Shell scripts that stand in for a program on the `PATH`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xshell::Shell;

/// Writes an executable script, unless it is there already: someone may be running it.
pub fn write(sh: &Shell, path: &Path, body: &str) -> Result<()> {
    let text = format!("#!/bin/sh\n{body}\n");
    if sh.read_file(path).ok().as_ref() != Some(&text) {
        sh.write_file(path, text)?;
    }
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

/// A command with its variables, as the shell's words.
pub fn words(command: &Command) -> String {
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some(format!("{}={}", name.display(), quoted(value?))));
    let program = [command.get_program()].into_iter().chain(command.get_args()).map(quoted);
    format!("env {}", Vec::from_iter(variables.chain(program)).join(" "))
}

fn quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}
