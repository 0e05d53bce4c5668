//! The guest's only file system: an initramfs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// The folder that becomes the guest's root.
pub struct Image<'a> {
    sh: &'a Shell,
    root: PathBuf,
    /// Where libraries are looked for, both here and in the guest.
    pub library_path: String,
}

impl<'a> Image<'a> {
    pub fn new(sh: &'a Shell, root: PathBuf, library_path: String) -> Result<Self> {
        sh.remove_path(&root)?;
        Ok(Self { sh, root, library_path })
    }

    pub fn write(&self, place: impl AsRef<Path>, text: &str) -> Result<()> {
        Ok(self.sh.write_file(self.inside(place.as_ref()), text)?)
    }

    pub fn add(&self, file: &Path, place: impl AsRef<Path>) -> Result<()> {
        let copy = self.inside(place.as_ref());
        self.sh.create_dir(copy.parent().expect("it is inside the root"))?;
        Ok(self.sh.copy_file(file, copy)?)
    }

    /// Also adds the libraries that the file needs, each at its path on the host.
    pub fn add_linked(&self, file: &Path, place: impl AsRef<Path>) -> Result<()> {
        let report =
            cmd!(self.sh, "ldd {file}").env("LD_LIBRARY_PATH", &self.library_path).read()?;
        ensure!(!report.contains("not found"), "{} lacks a library:\n{report}", file.display());
        for library in
            report.lines().filter_map(|line| line.get(line.find('/')?..line.rfind(" (")?))
        {
            self.add(Path::new(library), library)?;
        }
        self.add(file, place)
    }

    pub fn pack(&self, busybox: &Path, archive: &Path) -> Result<()> {
        let sh = self.sh;
        self.add(busybox, "bin/busybox")?;
        self.write("init", include_str!("init.sh"))?;
        let _inside = sh.push_dir(&self.root);
        // Whatever the umask here, the guest's ordinary user can run its programs.
        cmd!(sh, "chmod -R a+rx .").quiet().run()?;
        let files = cmd!(sh, "find .").read()?;
        Ok(cmd!(sh, "{busybox} cpio -o -H newc -R 0:0 -F {archive}").stdin(files).quiet().run()?)
    }

    fn inside(&self, place: &Path) -> PathBuf {
        self.root.join(place.strip_prefix("/").unwrap_or(place))
    }
}
