//! Firehose on real verbs registrations: Soft-RoCE, in an emulated machine without a network.

mod registrations;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::registrations::{Account, Table, number_after};
use crate::conda::UCX;
use crate::linux_guest::LinuxGuest;
use crate::workspace;

const MODULES: [&str; 7] = [
    "crypto/crc32_generic",
    "drivers/net/dummy",
    "net/ipv4/udp_tunnel",
    "net/ipv6/ip6_udp_tunnel",
    "drivers/infiniband/core/ib_core",
    "drivers/infiniband/core/ib_uverbs",
    "drivers/infiniband/sw/rxe/rdma_rxe",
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
    let (mut guest, budget) = (LinuxGuest::prepare(sh, "soft-roce")?, options.budget << 20);
    add_verbs(sh, &mut guest, &UCX.install(sh)?)?;
    guest.add_program(&build_program(sh)?, "program")?;
    guest.environment.extend(SETTINGS.map(str::to_owned));
    guest.environment.push(format!("STANDPIPE_PIN_BUDGET={budget}"));
    guest.environment.extend_from_slice(&options.env);
    guest.add_step("working-set", options.seconds, include_str!("traced.sh"))?;
    let output = guest.run()?;
    judge(&output.console, &output.second_port, budget)
}

fn add_verbs(sh: &Shell, guest: &mut LinuxGuest<'_>, ucx: &Path) -> Result<()> {
    guest.image.library_path.insert_str(0, &format!("{}/lib:", ucx.display()));
    guest.load_modules(&MODULES)?;
    guest.add_program(&guest.debian.0.join("usr/bin/rdma"), "rdma")?;
    // What UCX and libibverbs load by themselves, from paths that are compiled into them.
    let providers = sh.read_dir(ucx.join("lib/libibverbs"))?;
    let is_rxe = |file: &PathBuf| file.to_string_lossy().contains("/librxe-");
    let rxe = providers.into_iter().find(is_rxe).context("libibverbs has no rxe provider")?;
    for library in [rxe, ucx.join("lib/ucx/libuct_ib.so.0")] {
        guest.image.add_linked(&library, &library)?;
    }
    let driver = ucx.join("etc/libibverbs.d/rxe.driver");
    guest.image.add(&driver, &driver)
}

fn judge(console: &str, trace: &str, budget: u64) -> Result<()> {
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
