//! The guest's only file system: an initramfs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::debian::Tree;

/// `init.sh` loads them, each after those that it needs.
const MODULES: [&str; 7] = [
    "crypto/crc32_generic",
    "drivers/net/dummy",
    "net/ipv4/udp_tunnel",
    "net/ipv6/ip6_udp_tunnel",
    "drivers/infiniband/core/ib_core",
    "drivers/infiniband/core/ib_uverbs",
    "drivers/infiniband/sw/rxe/rdma_rxe",
];

pub struct Contents<'a> {
    pub debian: &'a Tree,
    pub kernel_release: &'a str,
    pub ucx: &'a Path,
    pub program: &'a Path,
    /// The program's, as `NAME=VALUE`.
    pub environment: &'a [String],
}

/// Builds the image in `folder`, and returns its path.
pub fn build(sh: &Shell, folder: &Path, contents: &Contents<'_>) -> Result<PathBuf> {
    let Contents { debian, kernel_release, ucx, program, environment } = *contents;
    let library_path = format!("{}/lib:{}", ucx.display(), debian.library_path());
    let root = Root { sh, path: folder.join("root"), library_path: &library_path };
    sh.remove_path(&root.path)?;

    let busybox = debian.0.join("bin/busybox");
    root.add(&busybox, "bin/busybox")?;
    root.add_linked(&debian.0.join("usr/bin/rdma"), "bin/rdma")?;
    root.add_linked(program, "bin/program")?;
    for (place, module) in MODULES.iter().enumerate() {
        let file = debian.0.join(format!("lib/modules/{kernel_release}/kernel/{module}.ko"));
        root.add(&file, format!("modules/{place}.ko"))?;
    }

    // What UCX and libibverbs load by themselves, from paths that are compiled into them.
    let providers = sh.read_dir(ucx.join("lib/libibverbs"))?;
    let is_rxe = |file: &PathBuf| file.to_string_lossy().contains("/librxe-");
    let rxe = providers.into_iter().find(is_rxe).context("libibverbs has no rxe provider")?;
    for library in [rxe, ucx.join("lib/ucx/libuct_ib.so.0")] {
        root.add_linked(&library, &library)?;
    }
    let driver = ucx.join("etc/libibverbs.d/rxe.driver");
    root.add(&driver, &driver)?;

    let settings = format!("LD_LIBRARY_PATH={library_path}\n{}\n", environment.join("\n"));
    sh.write_file(root.path.join("environment"), settings)?;
    sh.write_file(root.path.join("init"), include_str!("init.sh"))?;
    let (_inside, image) = (sh.push_dir(&root.path), folder.join("initramfs"));
    cmd!(sh, "chmod +x init").quiet().run()?;
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "{busybox} cpio -o -H newc -F {image}").stdin(files).quiet().run()?;
    Ok(image)
}

struct Root<'a> {
    sh: &'a Shell,
    path: PathBuf,
    library_path: &'a str,
}

impl Root<'_> {
    fn add(&self, file: &Path, place: impl AsRef<Path>) -> Result<()> {
        let place = place.as_ref();
        let copy = self.path.join(place.strip_prefix("/").unwrap_or(place));
        self.sh.create_dir(copy.parent().expect("it is inside the root"))?;
        Ok(self.sh.copy_file(file, copy)?)
    }

    /// Also adds the libraries that the file needs, each at its path on the host.
    fn add_linked(&self, file: &Path, place: impl AsRef<Path>) -> Result<()> {
        let report =
            cmd!(self.sh, "ldd {file}").env("LD_LIBRARY_PATH", self.library_path).read()?;
        ensure!(!report.contains("not found"), "{} lacks a library:\n{report}", file.display());
        for library in
            report.lines().filter_map(|line| line.get(line.find('/')?..line.rfind(" (")?))
        {
            self.add(Path::new(library), library)?;
        }
        self.add(file, place)
    }
}
