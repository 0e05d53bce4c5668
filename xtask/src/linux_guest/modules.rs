//! Builds modules that Debian's kernel lacks, from its source and from C files of this repository.

use std::path::{Path, PathBuf};
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::LinuxGuest;
use crate::debian::{self, Tree};
use crate::workspace;

/// All that is unpacked of the kernel's source, in one pass over its archive.
const FOLDERS: [&str; 3] = ["drivers/remoteproc", "drivers/rpmsg", "drivers/uio"];

impl LinuxGuest<'_> {
    /// Builds what `own/Kbuild` says, and returns the folder with the `.ko` files. The build sees
    /// the files of `own`, a folder of this repository, beside those of the kernel's `folders`.
    pub fn build_modules(&self, own: &str, folders: &[&str]) -> Result<PathBuf> {
        let (sh, release) = (self.sh, &self.kernel_release);
        // The kernel's `objtool` reads each object with libelf.
        debian::install(sh, &["make", "gcc-12", "libelf1", "xz-utils"])?;
        let tree = unpack(sh, release)?;
        let build = self.folder.join(format!("modules-{release}")).join(own.replace('/', "-"));
        sh.create_dir(&build)?;
        for folder in folders.iter().map(|it| tree.join("source").join(it)).chain([own.into()]) {
            // With their times, so that `make` builds only what has changed.
            cmd!(sh, "cp --recursive --preserve=timestamps {folder}/. {build}").quiet().run()?;
        }
        let headers = tree.join(format!("usr/src/linux-headers-{release}"));
        let common = headers.to_string_lossy().replace("-amd64", "-common");
        let jobs = available_parallelism()?.to_string();
        eprintln!("Building the kernel modules of {own}");
        // The headers' own makefile only includes the common one, by the path of an installed package.
        cmd!(sh, "make --silent --jobs={jobs} -C {headers} -f {common}/Makefile M={build} modules")
            .args(["CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF_MODULES="])
            .quiet()
            .run()?;
        Ok(build)
    }
}

/// Unpacks the kernel's headers, and [`FOLDERS`] into `source`, unless they are there.
fn unpack(sh: &Shell, release: &str) -> Result<PathBuf> {
    let (series, _) = release.rsplit_once('.').context("the kernel's release has no series")?;
    let headers = format!("linux-headers-{release}");
    let (common, kbuild) = (headers.replace("-amd64", "-common"), format!("linux-kbuild-{series}"));
    let root = workspace::target_dir().join("qemu/linux-headers");
    let Tree(root) = Tree::unpack(sh, &root, &[&headers, &common, &kbuild])?;
    if !FOLDERS.iter().all(|folder| root.join("source").join(folder).exists()) {
        unpack_source(sh, &format!("linux-source-{series}"), &root)?;
    }
    Ok(root)
}

fn unpack_source(sh: &Shell, package: &str, root: &Path) -> Result<()> {
    eprintln!("Unpacking {FOLDERS:?} from Debian's {package}");
    let scratch = tempfile::tempdir_in(root)?;
    let _inside = sh.push_dir(scratch.path());
    cmd!(sh, "apt-get download -qq {package}").quiet().run()?;
    let archive = sh.read_dir(".")?.pop().context("apt-get fetched nothing")?;
    cmd!(sh, "dpkg -x {archive} .").quiet().run()?;
    let members = FOLDERS.map(|folder| format!("{package}/{folder}"));
    // With `--occurrence`, tar stops after the last of them.
    cmd!(sh, "tar -x --occurrence -f usr/src/{package}.tar.xz {members...}").quiet().run()?;
    sh.remove_path(root.join("source"))?;
    Ok(std::fs::rename(scratch.path().join(package), root.join("source"))?)
}
