//! Packages from Debian or Ubuntu, for the checks that need real components.

mod tree;

use anyhow::{Context, Result};
use rustix::process::geteuid;
use xshell::{Cmd, Shell, cmd};

pub use self::tree::{Tree, dependencies};

/// Installs those that are missing.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let is_installed = |package: &str| {
        let format = "--showformat=${db:Status-Status}";
        let query = cmd!(sh, "dpkg-query --show {format} {package}");
        query.quiet().ignore_stderr().read().is_ok_and(|status| status.starts_with("installed"))
    };
    let missing = Vec::from_iter(packages.iter().filter(|package| !is_installed(package)));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing Debian's {missing:?} on this machine, as root.");
    let failure = format!("could not install Debian's {missing:?}");
    let install = apt(sh).args(["install", "--yes", "--no-install-recommends"]).args(missing);
    update(sh).and_then(|()| install.run()).context(failure)
}

/// Refreshes the lists of packages.
pub fn update(sh: &Shell) -> xshell::Result<()> {
    eprintln!("Refreshing this machine's lists of packages, as root.");
    apt(sh).arg("update").run()
}

fn apt(sh: &Shell) -> Cmd<'_> {
    let as_root = (!geteuid().is_root()).then_some("sudo");
    cmd!(sh, "env {as_root...} DEBIAN_FRONTEND=noninteractive apt-get --quiet")
}
