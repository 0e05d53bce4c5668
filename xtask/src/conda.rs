//! Packages from conda-forge, cached under `target/`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::workspace;

/// Its launcher and its library run on the hwloc, libfabric and UCX of Debian, whose own package
/// would compete for the name `mpirun`.
pub const MPICH: Package = Package { name: "mpich", version: "5.0.2", with_dependencies: false };
/// The newest UCX that is tested and compared with.
pub const UCX: Package = Package { name: "ucx", version: "1.22.0", with_dependencies: true };

pub struct Package<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub with_dependencies: bool,
}

impl Package<'_> {
    fn prefix(&self) -> PathBuf {
        workspace::target_dir().join(format!("conda/{}-{}", self.name, self.version))
    }

    /// Written last, so that an interrupted installation is redone.
    fn marker(&self) -> PathBuf {
        self.prefix().join(".installed")
    }

    pub fn is_installed(&self) -> bool {
        self.marker().exists()
    }

    /// Installs the package unless it is cached, and returns its prefix.
    pub fn install(&self, sh: &Shell) -> Result<PathBuf> {
        let prefix = self.prefix();
        if !self.is_installed() {
            let Self { name, version, .. } = self;
            let no_deps = (!self.with_dependencies).then_some("--no-deps");
            eprintln!("Installing conda-forge's {name} {version} in {}.", prefix.display());
            sh.remove_path(&prefix)?;
            cmd!(sh, "micromamba create --yes --quiet --prefix {prefix}")
                .args(["--override-channels", "--channel", "conda-forge"])
                .args(no_deps)
                .arg(format!("{name}={version}"))
                .run()
                .with_context(|| format!("micromamba could not install {name} {version}"))?;
            sh.write_file(self.marker(), "")?;
        }
        Ok(prefix)
    }
}
