//! Packages from Debian or Ubuntu, for the checks that need real components.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Installs those that are missing. That takes root.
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
    let failure = format!("cannot install {missing:?}: install them as root, and try again");
    let install = cmd!(sh, "apt-get install --yes --quiet --no-install-recommends {missing...}");
    let updated = cmd!(sh, "apt-get update --quiet").run();
    updated.and_then(|()| install.env("DEBIAN_FRONTEND", "noninteractive").run()).context(failure)
}
