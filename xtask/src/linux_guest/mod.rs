//! Debian's x86-64 kernel in an emulated machine without a network, for checks of real drivers.
//!
//! Checks add modules, programs and steps to a [`LinuxGuest`], and one boot runs them all.

mod image;
mod modules;

use std::any::Any;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::image::Image;
use crate::debian::{self, Tree};
use crate::workspace;

const PACKAGES: [&str; 6] = [
    "qemu-system-x86",
    "qemu-system-common",
    "qemu-system-data",
    "seabios",
    "busybox-static",
    "iproute2",
];
/// What the guest may take beside its steps.
const BOOT_SECONDS: u32 = 90;

pub struct LinuxGuest<'a> {
    sh: &'a Shell,
    /// For this guest's files, and what its checks build.
    pub folder: PathBuf,
    /// The emulator, the kernel and the guest's tools.
    pub debian: Tree,
    /// As `uname -r` gives it.
    pub kernel_release: String,
    pub image: Image<'a>,
    pub emulator_arguments: Vec<String>,
    pub kernel_arguments: Vec<&'static str>,
    /// For every step, as `NAME=VALUE`.
    pub environment: Vec<String>,
    /// What has to last until the guest has ended, such as a process that the emulator talks to.
    pub companions: Vec<Box<dyn Any>>,
    modules: Vec<String>,
    /// Each one's name, and the seconds that it may take.
    steps: Vec<(String, u32)>,
}

/// What the guest wrote to its two serial ports.
pub struct Output {
    pub console: String,
    pub second_port: String,
}

impl<'a> LinuxGuest<'a> {
    /// An empty guest. The first use unpacks Debian's packages under `target/`.
    pub fn prepare(sh: &'a Shell, name: &str) -> Result<Self> {
        let root = workspace::target_dir().join("qemu/linux-guest");
        let unpack = || -> Result<_> {
            let kernel = debian::dependencies(sh, "linux-image-amd64")?.pop();
            let kernel = kernel.context("apt knows no kernel")?;
            let tree = Tree::unpack(sh, &root, &[&PACKAGES[..], &[&kernel]].concat())?;
            Ok((tree, kernel.trim_start_matches("linux-image-").to_owned()))
        };
        // A fresh machine has no lists of packages, or stale ones.
        let (debian, kernel_release) =
            unpack().or_else(|_| debian::update(sh).map(|()| unpack())?)?;
        let folder = sh.create_dir(workspace::target_dir().join(name))?;
        Ok(Self {
            sh,
            image: Image::new(sh, folder.join("root"), debian.library_path())?,
            folder,
            debian,
            kernel_release,
            emulator_arguments: Vec::new(),
            kernel_arguments: vec!["console=ttyS0", "quiet", "panic=-1"],
            environment: Vec::new(),
            companions: Vec::new(),
            modules: Vec::new(),
            steps: Vec::new(),
        })
    }

    /// Loads modules of Debian's at boot, such as `drivers/uio/uio`. Give each after those that it
    /// needs.
    pub fn load_modules(&mut self, modules: &[&str]) -> Result<()> {
        let folder = self.debian.0.join(format!("lib/modules/{}/kernel", self.kernel_release));
        modules.iter().try_for_each(|it| self.load_module_file(&folder.join(format!("{it}.ko"))))
    }

    /// Loads any module at boot, after those that were given before. It is in `/modules`.
    pub fn load_module_file(&mut self, file: &Path) -> Result<()> {
        let name = file.file_name().context("a module is a file")?.to_string_lossy().into_owned();
        self.image.add(file, format!("modules/{name}"))?;
        if !self.modules.contains(&name) {
            self.modules.push(name);
        }
        Ok(())
    }

    /// Adds a dynamically linked program, which steps run by this name.
    pub fn add_program(&self, file: &Path, name: &str) -> Result<()> {
        self.image.add_linked(file, format!("bin/{name}"))
    }

    /// Adds a script that root runs with BusyBox's `sh -e`, and that has to succeed in time. Its
    /// name is one word. `su user -c COMMAND` runs a command without privileges.
    pub fn add_step(&mut self, name: &str, seconds: u32, script: &str) -> Result<()> {
        self.steps.push((name.to_owned(), seconds));
        self.image.write(format!("steps/{name}"), script)
    }

    /// Runs every step, prints the console, and fails unless all have passed.
    pub fn run(self) -> Result<Output> {
        let (sh, archive) = (self.sh, self.folder.join("initramfs"));
        self.pack(&archive)?;
        let ports = ["console.log", "second-port.log"].map(|name| self.folder.join(name));
        // Nothing of an earlier run may pass for this one's.
        ports.iter().try_for_each(|file| sh.write_file(file, ""))?;
        let outcome = self.boot(&archive, &ports);
        let read =
            |file| sh.read_binary_file(file).map(|it| String::from_utf8_lossy(&it).into_owned());
        let (console, second_port) = (read(&ports[0])?, read(&ports[1])?);
        print!("{console}");
        outcome?;
        let has_passed = |name| console.contains(&format!("step {name} ended with status 0,"));
        let failed =
            Vec::from_iter(self.steps.iter().map(|it| &it.0).filter(|it| !has_passed(*it)));
        ensure!(failed.is_empty(), "these steps did not pass in the guest: {failed:?}");
        Ok(Output { console, second_port })
    }

    fn pack(&self, archive: &Path) -> Result<()> {
        let lines = |items: &[String]| String::from_iter(items.iter().map(|it| format!("{it}\n")));
        let libraries = format!("LD_LIBRARY_PATH={}\n", self.image.library_path);
        let steps = self.steps.iter().map(|(name, seconds)| format!("{name} {seconds}\n"));
        self.image.write("environment", &(libraries + &lines(&self.environment)))?;
        self.image.write("modules/order", &lines(&self.modules))?;
        self.image.write("steps/order", &String::from_iter(steps))?;
        self.image.pack(&self.debian.0.join("bin/busybox"), archive)
    }

    fn boot(&self, archive: &Path, [console, second_port]: &[PathBuf; 2]) -> Result<()> {
        let (root, release, extra) =
            (&self.debian.0, &self.kernel_release, &self.emulator_arguments);
        let seconds = self.steps.iter().fold(BOOT_SECONDS, |sum, it| sum.saturating_add(it.1));
        let (seconds, kernel_arguments) = (seconds.to_string(), self.kernel_arguments.join(" "));
        eprintln!("Booting Linux {release}; its console is {}", console.display());
        cmd!(
            self.sh,
            "timeout --foreground --kill-after=5 {seconds} {root}/usr/bin/qemu-system-x86_64
                -L {root}/usr/share/qemu -L {root}/usr/share/seabios
                -nodefaults -nic none -display none -no-reboot -accel tcg -smp 2 -m 1536
                -serial file:{console} -serial file:{second_port} {extra...}
                -kernel {root}/boot/vmlinuz-{release} -initrd {archive} -append {kernel_arguments}"
        )
        .env("LD_LIBRARY_PATH", self.debian.library_path())
        .env("QEMU_MODULE_DIR", root.join("usr/lib/x86_64-linux-gnu/qemu"))
        .quiet()
        .run()
        .with_context(|| format!("the emulator failed, or ran for more than {seconds} s"))
    }
}
