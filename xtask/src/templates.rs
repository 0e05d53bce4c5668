//! Does what a new user does with each template: copies it elsewhere, and runs it both ways.

use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::bare_metal::{self, CORTEX_M3, Target};
use crate::qemu::{Emulator, MPS2_AN385};
use crate::{capi, debian, script, workspace};

/// For one run, with its builds.
const MOST_SECONDS: &str = "900";
/// How Cargo and the C compiler warn of a template's own code.
const WARNINGS: [&str; 2] = ["warning: `divider`", ": warning: "];

struct Template {
    name: &'static str,
    /// A tool that it cannot do without.
    tool: &'static str,
    /// What its agent's last words are, after a division by zero.
    crash: &'static str,
}

const RUST: Template = Template { name: "rust", tool: "cargo", crash: "attempt to divide by zero" };
const C: Template = Template { name: "c", tool: "cmake", crash: "division by zero" };

pub fn run(sh: &Shell) -> Result<()> {
    capi::install_compilers(sh)?;
    debian::install(sh, &["cmake", "make"])?;
    Emulator::prepare(sh, MPS2_AN385)?;
    let scratch = TempDir::new()?;
    // A user's path can have a space in it.
    let folder = &sh.create_dir(scratch.path().join("my agents"))?;
    check_rust(sh, folder).context("the Rust template failed")?;
    let _strict = sh.push_env("CFLAGS", "-pedantic");
    C.check(sh, &C.copy(sh, folder)?).context("the C template failed")
}

fn check_rust(sh: &Shell, folder: &Path) -> Result<()> {
    let copy = RUST.copy(sh, folder)?;
    // With the versions and the build folder of the other firmware, little is fetched or built.
    sh.copy_file("firmware/agents/Cargo.lock", &copy)?;
    let _shared = sh.push_env("CARGO_TARGET_DIR", bare_metal::target_dir());

    // Where rustup cannot install the target, Cargo needs more arguments to build for it.
    let (cargo, tools) = (env!("CARGO"), folder.join("tools"));
    let aimed = Target::prepare(sh, CORTEX_M3)?.aim(cmd!(sh, "{cargo} build"), "core");
    let [aimed, plain] = [aimed, sh.cmd(cargo)].map(|it| script::words(&it.into()));
    let for_firmware = format!(r#"*{CORTEX_M3}) shift; exec {aimed} "$@""#);
    let body = format!(r#"case "$*" in {for_firmware};; *) exec {plain} "$@";; esac"#);
    script::write(sh, &tools.join("cargo"), &body)?;
    let _tools = sh.push_env("PATH", format!("{}:{}", tools.display(), sh.var("PATH")?));
    RUST.check(sh, &copy)
}

impl Template {
    /// Leaves out what a run inside the checkout has made.
    fn copy(&self, sh: &Shell, folder: &Path) -> Result<PathBuf> {
        let (_inside, copy) = (sh.push_dir("templates"), folder.join(self.name));
        let list = cmd!(sh, "git ls-files --cached --others --exclude-standard").arg(self.name);
        let files = list.read()?;
        cmd!(sh, "cp --parents --target-directory {folder}").args(files.lines()).quiet().run()?;
        Ok(copy)
    }

    fn check(&self, sh: &Shell, copy: &Path) -> Result<()> {
        let (Self { name, tool, crash }, root) = (self, workspace::root());
        let run = || cmd!(sh, "timeout {MOST_SECONDS} {copy}/run");
        expect(run().arg("pc"), false, &["./run setup CHECKOUT"])?;
        expect(run().arg("setup").arg(copy), false, &["a checkout of Standpipe"])?;
        expect(run().arg("setup").arg(root), true, &[])?;

        let few_tools = TempDir::new()?;
        for kept in ["bash", "cat", "dirname", "sed", "timeout"] {
            let program = cmd!(sh, "sh -c").arg(format!("command -v {kept}")).read()?;
            std::os::unix::fs::symlink(program, few_tools.path().join(kept))?;
        }
        let missing = format!("{tool} is missing: install");
        expect(run().arg("pc").env("PATH", few_tools.path()), false, &[&missing])?;

        for place in ["pc", "qemu"] {
            println!("{name}: ./run {place}");
            let said = expect(run().arg(place), true, &["84 / 2 = 42\n", "agent: dividing"])?;
            let has_warned = WARNINGS.iter().any(|start| said.contains(start));
            ensure!(!has_warned, "the build has warnings:\n{said}");
            let said = expect(run().args([place, "1", "0"]), false, &[])?;
            let is_quoted = |line: &str| line.starts_with("host: ") && line.contains(crash);
            ensure!(said.lines().any(is_quoted), "the host did not quote the crash:\n{said}");
            println!("  the answer and the log came, and a crash was quoted");
        }
        Ok(())
    }
}

/// Gives all that the command has printed.
fn expect(command: Cmd<'_>, succeeds: bool, texts: &[&str]) -> Result<String> {
    let line = command.to_string();
    let Output { status, stdout, stderr } = command.ignore_status().output()?;
    let said = String::from_utf8_lossy(&[stderr, stdout].concat()).into_owned();
    ensure!(
        status.code() == Some(if succeeds { 0 } else { 1 })
            && texts.iter().all(|text| said.contains(text)),
        "`{line}` should have said {texts:?}, and ended with {status}:\n{said}"
    );
    Ok(said)
}
