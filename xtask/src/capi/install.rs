//! Builds the C library, and installs it with its header.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::{PACKAGE, header};
use crate::bare_metal::Target;
use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Before 1.0, each minor version can change the binary interface.
const SONAME: &str = concat!(
    "libstandpipe.so.",
    env!("CARGO_PKG_VERSION_MAJOR"),
    ".",
    env!("CARGO_PKG_VERSION_MINOR")
);

#[derive(clap::Args)]
pub struct Options {
    /// The folder that gets `include/` and `lib/`.
    #[arg(long)]
    prefix: PathBuf,
    /// A bare-metal target, for a static library instead of Linux's shared one.
    #[arg(long)]
    target: Option<String>,
    /// Reach other hosts, through the UCX that the dynamic linker finds.
    #[arg(long, conflicts_with = "target")]
    ucx: bool,
}

pub fn run(sh: &Shell, Options { prefix, target, ucx }: Options) -> Result<()> {
    // The shell is in the checkout, and the user may not be.
    let prefix = std::path::absolute(prefix)?;
    match target {
        Some(triple) => for_firmware(sh, &prefix, triple.leak()),
        None => with_features(sh, &prefix, if ucx { "ucx" } else { "" }),
    }
}

pub fn for_linux(sh: &Shell, prefix: &Path) -> Result<()> {
    with_features(sh, prefix, "")
}

fn with_features(sh: &Shell, prefix: &Path, features: &str) -> Result<()> {
    let target_dir = workspace::target_dir();
    cmd!(sh, "cargo rustc --quiet --locked --release -p {PACKAGE} --crate-type cdylib --target-dir {target_dir}")
        .args(["--features", features, "--", "-C", &format!("link-arg=-Wl,-soname,{SONAME}")])
        .run()?;
    let (built, lib) = (target_dir.join("release/libstandpipe_c.so"), prefix.join("lib"));
    // `install` makes a new file, so programs that have the old one mapped go on.
    cmd!(sh, "install -D {built} {lib}/{SONAME}").quiet().run()?;
    cmd!(sh, "ln -sf {SONAME} {lib}/libstandpipe.so").quiet().run()?;
    describe(sh, prefix)
}

pub fn for_firmware(sh: &Shell, prefix: &Path, triple: &'static str) -> Result<()> {
    let target = Target::prepare(sh, triple)?;
    target
        .cargo(sh, "rustc")
        .args(["--quiet", "--locked", "-p", PACKAGE, "--crate-type", "staticlib"])
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "z")
        // This also hides the panic handler and `core` from any other Rust library in the image.
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .quiet()
        .run()?;
    let (built, lib) = (target.binary("libstandpipe_c.a"), sh.create_dir(prefix.join("lib"))?);
    // Such a library may have critical sections of its own, which have these names too.
    let hide = ["--wildcard", "--localize-symbol=_critical_section_*"];
    objcopy(sh)?.args(hide).arg(built).arg(lib.join("libstandpipe.a")).quiet().run()?;
    describe(sh, prefix)
}

/// Rust's own, which knows every target, or else LLVM's.
fn objcopy(sh: &Shell) -> Result<Cmd<'_>> {
    let libraries = PathBuf::from(cmd!(sh, "rustc --print target-libdir").read()?);
    let own = libraries.with_file_name("bin").join("rust-objcopy");
    // Rust's links the toolchain's LLVM, and has no path to it.
    let llvm = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("lib");
    Ok(if own.exists() { sh.cmd(own).env("LD_LIBRARY_PATH", llvm) } else { sh.cmd("llvm-objcopy") })
}

/// Installs the header and the pkg-config file.
fn describe(sh: &Shell, prefix: &Path) -> Result<()> {
    sh.write_file(prefix.join("include/standpipe.h"), sh.read_file(header::path())?)?;
    let escaped = prefix.display().to_string().replace(' ', "\\ ");
    let text = sh.read_file("capi/standpipe.pc.in")?.replace("@VERSION@", VERSION);
    Ok(sh.write_file(
        prefix.join("lib/pkgconfig/standpipe.pc"),
        text.replace("@PREFIX@", &escaped),
    )?)
}
