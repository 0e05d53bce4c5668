//! Debian's packages, unpacked under `target/` and never installed, so that none can conflict.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// A tree of unpacked packages.
pub struct Tree(pub PathBuf);

impl Tree {
    /// Unpacks the packages, and the libraries that they need and the host lacks, unless cached.
    pub fn unpack(sh: &Shell, root: &Path, packages: &[&str]) -> Result<Self> {
        // Written last, so that an interrupted run is redone.
        let (marker, names) = (root.join(".unpacked"), packages.join("\n"));
        if sh.read_file(&marker).ok().as_ref() != Some(&names) {
            let place = root.display();
            eprintln!("Unpacking Debian's {packages:?} in {place}, and not on the system.");
            sh.remove_path(root)?;
            sh.create_dir(root)?;
            let (wanted, downloads) =
                (with_missing_libraries(sh, packages)?, sh.create_temp_dir()?);
            let _inside = sh.push_dir(downloads.path());
            cmd!(sh, "apt-get download -qq {wanted...}")
                .run()
                .context("apt-get could not fetch the packages: try `apt-get update`")?;
            for archive in sh.read_dir(".")? {
                cmd!(sh, "dpkg -x {archive} {root}").quiet().run()?;
            }
            sh.write_file(marker, names)?;
        }
        Ok(Self(root.to_owned()))
    }

    /// The `LD_LIBRARY_PATH` of its programs.
    pub fn library_path(&self) -> String {
        format!("{0}/usr/lib/x86_64-linux-gnu:{0}/lib/x86_64-linux-gnu", self.0.display())
    }
}

pub fn dependencies(sh: &Shell, package: &str) -> Result<Vec<String>> {
    let report = cmd!(sh, "apt-cache depends --important {package}").read().with_context(|| {
        format!("apt does not know {package}: this task needs Debian on x86-64")
    })?;
    let names = report.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    Ok(names.map(str::to_owned).collect())
}

fn with_missing_libraries(sh: &Shell, packages: &[&str]) -> Result<BTreeSet<String>> {
    let mut unvisited = Vec::from_iter(packages.iter().map(|&name| name.to_owned()));
    let mut wanted = BTreeSet::new();
    while let Some(package) = unvisited.pop() {
        if wanted.insert(package.clone()) {
            let needed = dependencies(sh, &package)?.into_iter();
            unvisited.extend(needed.filter(|it| it.starts_with("lib") && !is_installed(sh, it)));
        }
    }
    Ok(wanted)
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let status = cmd!(sh, "dpkg-query --status {package}:amd64").ignore_stderr().read();
    status.is_ok_and(|text| text.contains(" ok installed"))
}
