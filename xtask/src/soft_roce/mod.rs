//! Firehose on real verbs registrations: Soft-RoCE, in an emulated machine without a network.

mod image;
mod registrations;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::registrations::{Account, Table, number_after};
use crate::conda::UCX;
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
const SETTINGS: [&str; 5] = [
    "STANDPIPE_TRANSPORT=ucx",
    // RC needs a second transport to set its connections up.
    "UCX_TLS=rc_verbs,tcp",
    // The interface's IPv4 address.
    "UCX_IB_GID_INDEX=1",
    "UCX_RC_VERBS_FLUSH_MODE=fc",
    "UCX_IB_PCI_RELAXED_ORDERING=no",
];
/// What the guest may take beside its program.
const BOOT_SECONDS: u32 = 90;

#[derive(clap::Args)]
pub struct Options {
    /// What each rank may pin, in MiB.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=16))]
    budget: u64,
    /// How long the program may take.
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// A variable for the ranks, such as UCX_LOG_LEVEL=info. It wins over the task's own.
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (folder, budget) = (workspace::target_dir().join("soft-roce"), options.budget << 20);
    let kernel = debian::dependencies(sh, "linux-image-amd64")?.pop().context("no kernel")?;
    let kernel_release = kernel.trim_start_matches("linux-image-");
    let debian = &Tree::unpack(sh, &folder.join("debian"), &[&PACKAGES[..], &[&kernel]].concat())?;
    let (ucx, program) = (&UCX.install(sh)?, &build_program(sh)?);

    let mut environment = Vec::from(SETTINGS.map(str::to_owned));
    environment.push(format!("STANDPIPE_PIN_BUDGET={budget}"));
    environment.push(format!("PROGRAM_SECONDS={}", options.seconds));
    environment.extend_from_slice(&options.env);
    let contents =
        image::Contents { debian, kernel_release, ucx, program, environment: &environment };
    let image = image::build(sh, &folder, &contents)?;

    let (console, trace) = (folder.join("console.log"), folder.join("trace.log"));
    let seconds = options.seconds.saturating_add(BOOT_SECONDS);
    let outcome = boot(sh, debian, kernel_release, &image, [&console, &trace], seconds);
    let console = sh.read_file(console)?;
    print!("{console}");
    outcome?;
    judge(&console, &sh.read_file(trace)?, budget)
}

fn judge(console: &str, trace: &str, budget: u64) -> Result<()> {
    ensure!(console.contains("the program's status is 0"), "the guest's program did not pass");
    let tables = Table::all_in(console)?;
    let account = Account::replay(trace, &tables)?;
    let Account { registered, released, total_bytes, peak_bytes } = account;
    println!(
        "In the exposed memory, the kernel registered {registered} regions of {total_bytes} bytes \
         in all, and released {released}. At most {peak_bytes} were registered at once, with a \
         budget of {budget}."
    );
    account.check(&tables, budget)?;
    let by_tcp = number_after(console, "TCP carried").context("the guest did not count TCP")?;
    ensure!(by_tcp < budget, "TCP carried data that was meant for verbs");
    Ok(())
}

fn build_program(sh: &Shell) -> Result<PathBuf> {
    let target = workspace::target_dir();
    cmd!(sh, "cargo build --release --target-dir {target} --package standpipe")
        .args(["--no-default-features", "--features", "ucx", "--example", "working_set"])
        .run()?;
    Ok(target.join("release/examples/working_set"))
}

/// Runs the guest to its end, with a file for each of its serial ports.
fn boot(
    sh: &Shell,
    debian: &Tree,
    kernel_release: &str,
    image: &Path,
    ports: [&Path; 2],
    seconds: u32,
) -> Result<()> {
    let (root, seconds, [console, trace]) = (&debian.0, seconds.to_string(), ports);
    // Nothing of an earlier run may pass for this one's.
    ports.iter().try_for_each(|file| sh.write_file(file, ""))?;
    eprintln!("Booting Linux {kernel_release}; its console is {}", console.display());
    cmd!(
        sh,
        "timeout --foreground --kill-after=5 {seconds} {root}/usr/bin/qemu-system-x86_64
            -L {root}/usr/share/qemu -L {root}/usr/share/seabios
            -nodefaults -nic none -display none -no-reboot -accel tcg -smp 2 -m 1536
            -serial file:{console} -serial file:{trace}
            -kernel {root}/boot/vmlinuz-{kernel_release} -initrd {image}
            -append 'console=ttyS0 quiet panic=-1'"
    )
    .env("LD_LIBRARY_PATH", debian.library_path())
    .env("QEMU_MODULE_DIR", root.join("usr/lib/x86_64-linux-gnu/qemu"))
    .quiet()
    .run()
    .with_context(|| format!("the emulator failed, or ran for more than {seconds} s"))
}
