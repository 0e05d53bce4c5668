//! The C API: its header, its libraries, and C programs that use them.

mod header;
pub mod install;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::bare_metal::{CORTEX_M3, Target};
use crate::qemu::{Emulator, MPS2_AN385};
use crate::size::build::cortex_m3_compiler;
use crate::{debian, workspace};

const PACKAGE: &str = "standpipe-c";
const CORTEX_R5: &str = "armv7r-none-eabihf";
const STRICT: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];
const SECONDS_PER_RUN: &str = "60";

#[derive(clap::Args)]
pub struct Options {
    /// Only generate `capi/include/standpipe.h` anew.
    #[arg(long)]
    write_header: bool,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if options.write_header {
        return header::write(sh);
    }
    header::check(sh)?;
    install_compilers(sh)?;
    std::thread::scope(|scope| {
        let own = sh.clone();
        let firmware =
            scope.spawn(move || run_on_cortex_m3(&own).and_then(|()| link_for_cortex_r5(&own)));
        let linux = run_on_linux(sh);
        firmware.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(linux)
    })
}

/// The firmware half, which the workspace's own lints do not see.
pub fn lint(sh: &Shell, clippy_arguments: &[&str]) -> Result<()> {
    let clippy = Target::prepare(sh, CORTEX_M3)?.cargo(sh, "clippy");
    Ok(clippy.args(["-p", PACKAGE]).args(clippy_arguments).run()?)
}

/// Of newlib only the headers are used, which FreeRTOS includes.
pub fn install_compilers(sh: &Shell) -> Result<()> {
    debian::install(sh, &["g++", "pkg-config", "gcc-arm-none-eabi", "libnewlib-dev"])
}

/// The C files of a folder.
pub fn sources(sh: &Shell, folder: &str) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|file| file.extension().is_some_and(|it| it == "c"));
    Ok(files)
}

/// Finishes a compiler's command, with strict warnings and the flags of the library in `prefix`.
pub fn build(sh: &Shell, compiler: Cmd<'_>, prefix: &Path, program: &Path) -> Result<()> {
    let flags = cmd!(sh, "pkg-config --cflags --libs standpipe")
        .env("PKG_CONFIG_LIBDIR", prefix.join("lib/pkgconfig"))
        .read()?;
    Ok(compiler.args(STRICT).args(flags.split_whitespace()).arg("-o").arg(program).quiet().run()?)
}

fn run_on_linux(sh: &Shell) -> Result<()> {
    let folder = TempDir::new()?;
    let prefix = folder.path();
    install::for_linux(sh, prefix)?;
    let (checks, from_cpp) = (prefix.join("checks"), prefix.join("from_cpp"));
    let files = &sources(sh, "capi/tests/linux")?;
    build(sh, cmd!(sh, "cc -std=c11 -O2 -pedantic -pthread {files...}"), prefix, &checks)?;
    build(sh, cmd!(sh, "c++ -std=c++11 -O2 -pedantic capi/tests/from_cpp.cpp"), prefix, &from_cpp)?;
    let c99 = cmd!(sh, "cc -std=c99 -pedantic -fsyntax-only capi/tests/linux/inline.c");
    build(sh, c99, prefix, &prefix.join("c99"))?;
    let coherent = prefix.join("coherent");
    build(sh, cmd!(sh, "cc -std=c11 -pthread -DSP_COHERENT_AGENT {files...}"), prefix, &coherent)?;
    let ring = build_manual_program(sh, prefix)?;
    let launcher = &workspace::standpipe_command(sh)?;

    let _libraries = sh.push_env("LD_LIBRARY_PATH", prefix.join("lib"));
    cmd!(sh, "timeout {SECONDS_PER_RUN} {from_cpp}").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {checks}").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {checks} window {prefix}/window").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {checks} agent {prefix}/agent").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {checks} packets {prefix}/packets").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {coherent} agent {prefix}/coherent-agent").run()?;
    cmd!(sh, "timeout {SECONDS_PER_RUN} {checks} observing {prefix}/observing").run()?;
    let launch =
        |program: &Path| cmd!(sh, "timeout {SECONDS_PER_RUN} {launcher} run -n 3 {program}");
    let printed = launch(&ring).read()?;
    ensure!(printed.matches(" got 5").count() == 3, "the manual's program printed:\n{printed}");
    launch(&checks).run()?;
    let crowd =
        cmd!(sh, "timeout {SECONDS_PER_RUN} {launcher} run --keep-going -n 40 {checks} crowd");
    let crowd = crowd.ignore_status().output()?;
    let survivors = String::from_utf8(crowd.stdout)?.matches(" passed ").count();
    ensure!(survivors == 39, "in a crowd:\n{}", String::from_utf8_lossy(&crowd.stderr));
    Ok(launch(&checks).env("STANDPIPE_TRANSFERS", "messages").run()?)
}

fn build_manual_program(sh: &Shell, prefix: &Path) -> Result<PathBuf> {
    let page = sh.read_file("docs/c.md")?;
    let listing = page.split("```").find_map(|part| part.strip_prefix("c\n"));
    let (source, program) = (prefix.join("ring.c"), prefix.join("ring"));
    sh.write_file(&source, listing.context("docs/c.md has no program")?)?;
    build(sh, cmd!(sh, "cc -std=c11 -pedantic {source}"), prefix, &program)?;
    Ok(program)
}

/// Checks the header's sizes on 32 bits, and the library beside another in Rust, in either order.
fn run_on_cortex_m3(sh: &Shell) -> Result<()> {
    let (folder, target) = (TempDir::new()?, Target::prepare(sh, CORTEX_M3)?);
    let (prefix, emulator) = (folder.path(), Emulator::prepare(sh, MPS2_AN385)?);
    install::for_firmware(sh, prefix, CORTEX_M3)?;
    let manifest = "--manifest-path=capi/tests/firmware/neighbour/Cargo.toml";
    target.cargo(sh, "build").args(["--quiet", "--locked", manifest]).run()?;
    let (ours, theirs) = (prefix.join("lib/libstandpipe.a"), target.binary("libneighbour.a"));
    for libraries in [[&ours, &theirs], [&theirs, &ours]] {
        let (compiler, image) = (cortex_m3_compiler(sh), prefix.join("image"));
        build(sh, compiler.arg("capi/tests/firmware/cortex_m3.c").args(libraries), prefix, &image)?;
        let mut guest = emulator.boot(&image)?;
        guest.await_output("the end", 1, Duration::from_secs(SECONDS_PER_RUN.parse()?))?;
        let output = String::from_utf8(guest.output()?)?;
        ensure!(output.starts_with("passed"), "on a Cortex-M3: {output}");
    }
    Ok(())
}

/// No board runs it: this shows that the library needs only the port's functions.
fn link_for_cortex_r5(sh: &Shell) -> Result<()> {
    let folder = TempDir::new()?;
    let prefix = folder.path();
    install::for_firmware(sh, prefix, CORTEX_R5)?;
    let compiler = cmd!(
        sh,
        "arm-none-eabi-gcc -std=c11 -O2 -pedantic -mcpu=cortex-r5 -mfloat-abi=hard -mfpu=vfpv3-d16"
    )
    .args(["-ffreestanding", "-nostdlib", "-Wl,--entry=start,--gc-sections,-z,noexecstack"])
    .arg("capi/tests/firmware/cortex_r5.c");
    let image = prefix.join("agent.elf");
    build(sh, compiler, prefix, &image)?;
    Ok(cmd!(sh, "arm-none-eabi-size {image}").run()?)
}
