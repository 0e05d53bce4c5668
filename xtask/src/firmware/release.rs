//! The last release's firmware: as it was flashed, and built again on today's core.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::probe::{self, Prober};
use super::rig::{self, HOST_PACKAGE, IMAGES_PACKAGE, Rig, WORKSPACE_DIR};
use crate::bare_metal::{CORTEX_M3, Target};
use crate::qemu::{Emulator, MPS2_AN385};
use crate::{size, workspace};

const COMMIT: &str = "634e005";
/// The release's `DirectWindow` has a word behind its window for a doorbell.
const DOORBELL_WORD: u64 = probe::WINDOW_BYTES + 4;

/// What follows the listing in the release's manual, to make an image of it.
const MANUAL_MAIN: &str = "
#[cortex_m_rt::entry]
fn main() -> ! {
    let mut storage = [MaybeUninit::uninit(); size_of::<Storage>()];
    let _ = unsafe { serve(standpipe_size::board::WINDOW, &mut storage) };
    standpipe_size::halt()
}
";

/// The release's own agents, against hosts on today's library.
pub fn flashed(sh: &Shell) -> Result<()> {
    let (tree, emulator) = (unpack(sh, "flashed", |_| Ok(()))?, Emulator::prepare(sh, MPS2_AN385)?);
    let direct = build_image(sh, &tree.join(size::PACKAGE_DIR), "messages", &[])?;
    run_plain(sh, &emulator, &direct, "sum 100").context("the DirectWindow failed")?;

    // The two sides run one exercise, so the host's source has to be the release's too.
    let host = build_host(sh, &with_todays_library(sh)?)?;
    for segments in ["private", "mapped"] {
        let selection = ["-p", IMAGES_PACKAGE];
        let image = build_image(sh, &tree.join(WORKSPACE_DIR), segments, &selection)?;
        super::exercise_on(Rig::boot(&emulator, image, host.clone())?, segments)
            .with_context(|| format!("the Window with {segments} segments failed"))?;
    }
    Ok(())
}

/// The release's `DirectWindow` image, and the agent in its manual, on today's core.
pub fn rebuilt(sh: &Shell) -> Result<()> {
    let package = with_todays_library(sh)?.join(size::PACKAGE_DIR);
    let emulator = Emulator::prepare(sh, MPS2_AN385)?;
    for (name, question) in [("messages", "sum 100"), ("manual", "peak")] {
        let image = build_image(sh, &package, name, &[])?;
        run_plain(sh, &emulator, &image, question).with_context(|| format!("{name} failed"))?;
    }
    Ok(())
}

/// Asks before and after a reset of the agent, and again as a second host.
fn run_plain(sh: &Shell, emulator: &Emulator, image: &Path, question: &str) -> Result<()> {
    let (prober, guest) = (Prober::build(sh)?, emulator.boot(image)?);
    let word = DOORBELL_WORD.to_string();
    let join = || prober.start(&guest.memory(), 0, &["register".as_ref(), word.as_ref()]);
    let mut host = join()?;
    host.ask(question)?;
    host.reset(&guest)?;
    host.ask(question).context("after the agent's reset")?;
    drop(host);
    join()?.ask(question).context("with a second host")?;
    println!("  host: `{question}` is right, also after a reset of either side");
    Ok(())
}

/// Unpacks the release under `target/` and adapts it, unless that is done already.
fn unpack(sh: &Shell, name: &str, adapt: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let tree = workspace::target_dir().join(format!("release-{COMMIT}")).join(name);
    if !tree.exists() {
        let object = format!("{COMMIT}^{{commit}}");
        let is_there = cmd!(sh, "git cat-file -e {object}").quiet().ignore_stderr().run().is_ok();
        ensure!(is_there, "this checkout lacks the release, {COMMIT}: run `git fetch --unshallow`");
        let partial = sh.create_dir(tree.with_extension("partial"))?;
        let archive = cmd!(sh, "git archive {COMMIT}").quiet().output()?.stdout;
        cmd!(sh, "tar -x -C {partial}").stdin(archive).quiet().run()?;
        // The build folder is shared, and Cargo would take these packages for today's of the same
        // names, versions and places in their workspaces.
        for workspace in [size::PACKAGE_DIR, WORKSPACE_DIR] {
            let manifest = partial.join(workspace).join("Cargo.toml");
            let version = format!("\"0.0.0-release-{COMMIT}\"");
            sh.write_file(&manifest, sh.read_file(&manifest)?.replace("\"0.0.0\"", &version))?;
        }
        adapt(&partial)?;
        std::fs::rename(partial, &tree)?;
    }
    Ok(tree)
}

/// The release's tree, in which firmware and its host depend on this checkout's crates.
fn with_todays_library(sh: &Shell) -> Result<PathBuf> {
    let tree = unpack(sh, "rebuilt", |tree| {
        let page = sh.read_file(tree.join("docs/firmware.md"))?;
        let agent = page.split("```").find_map(|part| part.strip_prefix("rust\n"));
        let agent = agent.context("the release's manual has no agent")?;
        let source = format!("#![no_std]\n#![no_main]\n{agent}{MANUAL_MAIN}");
        sh.write_file(tree.join("firmware/size/src/bin/manual.rs"), source)?;
        for (package, path) in [
            ("firmware/size", "../../core"),
            ("firmware/agents", "../../core"),
            ("firmware/agents/host", "../../../std-glue"),
        ] {
            // The tree is at `target/release-COMMIT/rebuilt`.
            let (manifest, todays) =
                (tree.join(package).join("Cargo.toml"), format!("../../../{path}"));
            let text = sh.read_file(&manifest)?;
            ensure!(text.contains(path), "{package} does not depend on {path}");
            sh.write_file(manifest, text.replace(path, &todays))?;
        }
        Ok(())
    })?;
    // With today's versions and flags, Cargo finds today's crates built already.
    for file in ["size/.cargo/config.toml", "size/Cargo.lock", "agents/Cargo.lock"] {
        sh.copy_file(Path::new("firmware").join(file), tree.join("firmware").join(file))?;
    }
    Ok(tree)
}

fn build_image(sh: &Shell, package: &Path, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let target = Target::prepare(sh, CORTEX_M3)?;
    let _inside = sh.push_dir(package);
    target.cargo(sh, "build").args(["--quiet", "--bin", name]).args(arguments).quiet().run()?;
    keep(sh, &target.binary(name), package)
}

fn build_host(sh: &Shell, tree: &Path) -> Result<PathBuf> {
    let _inside = sh.push_dir(tree.join(WORKSPACE_DIR));
    rig::host_cargo(sh, "build").args(["--quiet", "-p", HOST_PACKAGE]).quiet().run()?;
    keep(sh, &rig::host_program(HOST_PACKAGE), tree)
}

/// Copies a program out of the build folder, where today's program of that name will replace it.
fn keep(sh: &Shell, built: &Path, folder: &Path) -> Result<PathBuf> {
    let kept = folder.join(built.file_name().context("a program has a name")?);
    sh.copy_file(built, &kept)?;
    Ok(kept)
}
