//! Blocks' keys and firehose on real verbs: Soft-RoCE, in an emulated machine without a network.

mod registrations;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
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
const SETTINGS: [&str; 6] = [
    "STANDPIPE_TRANSPORT=ucx",
    "STANDPIPE_SEGMENT=256M",
    // RC needs a second transport to set its connections up.
    "UCX_TLS=rc_verbs,tcp",
    // The interface's IPv4 address.
    "UCX_IB_GID_INDEX=1",
    "UCX_RC_VERBS_FLUSH_MODE=fc",
    "UCX_IB_PCI_RELAXED_ORDERING=no",
];

const EXAMPLES: [&str; 2] = ["verbs", "working_set"];
const WORKING_SET: &str = "working-set";
/// Each step's name, and the settings of `scene.sh` that differ from [`USUAL`].
const SCENES: [(&str, &str); 6] = [
    ("stopped", "scene=stopped"),
    ("killed-in-flight", "scene=killed-in-flight status=137 errors="),
    ("killed-idle", "scene=killed-idle status=137 errors="),
    // UCX logs two errors for a refusal. One is of read-only memory, and one of the limit.
    ("limit", "scene=refused last='ulimit -l 98304' errors=2"),
    ("over-limit", "scene=refused last='ulimit -l 98304; export STANDPIPE_PIN_BUDGET=2G' errors=4"),
    ("tcp-peer", "scene=tcp-peer ranks=3 last='export UCX_TLS=tcp'"),
];
const USUAL: &str = "ranks=2 last=: status=0 errors=0";

#[derive(clap::Args)]
pub struct Options {
    /// The steps to run, or else all.
    #[arg(value_parser = PossibleValuesParser::new(SCENES.map(|it| it.0).into_iter().chain([WORKING_SET])))]
    steps: Vec<String>,
    /// What each rank of the working set may pin, in MiB. Firehose gets all of the first.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=16))]
    budget: u64,
    /// How long each step may take.
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// A variable for the ranks, such as UCX_LOG_LEVEL=info. It wins over the task's own.
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (mut guest, budget) = (LinuxGuest::prepare(sh, "soft-roce")?, options.budget << 20);
    // Its libraries have their real folder compiled into them.
    add_verbs(sh, &mut guest, &UCX.install(sh)?.canonicalize()?)?;
    let examples = build_examples(sh)?;
    EXAMPLES.iter().try_for_each(|name| guest.add_program(&examples.join(name), name))?;
    guest.environment.extend(SETTINGS.map(str::to_owned));
    guest.environment.extend_from_slice(&options.env);
    guest.add_step("device", options.seconds, include_str!("device.sh"))?;
    let is_wanted = |name| options.steps.is_empty() || options.steps.iter().any(|it| it == name);
    for (name, settings) in SCENES.into_iter().filter(|it| is_wanted(it.0)) {
        let script = format!("{USUAL}\n{settings}\n{}", include_str!("scene.sh"));
        guest.add_step(name, options.seconds, &script)?;
    }
    if !is_wanted(WORKING_SET) {
        return guest.run().map(drop);
    }
    let script = format!("budget={budget}\n{}", include_str!("traced.sh"));
    guest.add_step(WORKING_SET, options.seconds, &script)?;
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

/// Gives their folder. They share their dependencies with the tests of `cargo xtask ucx`.
fn build_examples(sh: &Shell) -> Result<PathBuf> {
    let (target, examples) =
        (workspace::target_dir(), EXAMPLES.map(|it| format!("--example={it}")));
    cmd!(sh, "cargo build --target-dir {target} --workspace --features standpipe-tests/ucx")
        .args(examples)
        .run()?;
    Ok(target.join("debug/examples"))
}
