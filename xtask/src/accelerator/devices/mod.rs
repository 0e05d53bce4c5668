//! Hosts on VFIO and UIO, against agents that stand in for a card. `tests/devices` has both.

mod manual;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::add_c_host;
use crate::linux_guest::LinuxGuest;
use crate::qemu::Process;
use crate::workspace;

const MODULES: [&str; 8] = [
    "virt/lib/irqbypass",
    "drivers/vfio/vfio",
    "drivers/vfio/vfio_virqfd",
    "drivers/vfio/vfio_iommu_type1",
    "drivers/vfio/pci/vfio-pci-core",
    "drivers/vfio/pci/vfio-pci",
    "drivers/uio/uio",
    "drivers/uio/uio_pci_generic",
];
/// The slots are those of `tests/devices/protocol.rs`. Slots 4 to 7 have an interrupt line each,
/// and the two functions of slot 8 share an IOMMU group.
const DEVICES: [&str; 8] = [
    "intel-iommu,intremap=on",
    "ivshmem-doorbell,chardev=card,vectors=8,addr=3",
    "edu,addr=4",
    "edu,addr=5",
    "edu,addr=6",
    "edu,addr=7",
    "edu,addr=8.0,multifunction=on",
    "edu,addr=8.1",
];
const STEPS: [(&str, &str); 3] = [
    ("vfio-refusals", include_str!("refusals.sh")),
    ("vfio", include_str!("vfio.sh")),
    ("uio", include_str!("uio.sh")),
];
const SECONDS_PER_STEP: u32 = 180;

pub fn add(sh: &Shell, guest: &mut LinuxGuest<'_>) -> Result<()> {
    eprintln!(
        "The kernel and its VFIO and UIO drivers are real. QEMU emulates the machine, its IOMMU and \
         the PCI devices, and a process beside it stands in for the card's processor."
    );
    manual::check(sh)?;
    // With the features of `cargo test --workspace`, which has then built it already.
    cmd!(sh, "cargo build --quiet --workspace --example devices").run()?;
    let program = workspace::target_dir().join("debug/examples/devices");
    guest.add_program(&program, "devices")?;
    add_c_host(sh, guest, "devices")?;
    guest.kernel_arguments.push("intel_iommu=on");
    guest.load_modules(&MODULES)?;
    let built = guest.build_modules("xtask/src/accelerator/devices/modules", &["drivers/uio"])?;
    guest.load_module_file(&built.join("uio_pdrv_genirq.ko"))?;
    // A step loads it, once VFIO has let go of the card.
    guest.image.add(&built.join("board.ko"), "modules/board.ko")?;
    for (name, script) in STEPS {
        guest.add_step(
            name,
            SECONDS_PER_STEP,
            &format!("{}{script}", include_str!("common.sh")),
        )?;
    }
    plug_in_card(guest, &program)
}

fn plug_in_card(guest: &mut LinuxGuest<'_>, program: &Path) -> Result<()> {
    let (folder, mut first_line) = (TempDir::new()?, String::new());
    let mut card = Command::new(program);
    let mut card = Process::start(card.arg("card").arg(folder.path()).stdout(Stdio::piped()))?;
    BufReader::new(card.0.stdout.take().context("it is piped")?).read_line(&mut first_line)?;
    ensure!(first_line == "listening\n", "the card did not start");

    let sockets = folder.path().display();
    let mut add = |option: &str, value: &str| {
        guest.emulator_arguments.extend([option.to_owned(), value.to_owned()]);
    };
    add("-machine", "q35");
    add("-chardev", &format!("socket,id=card,path={sockets}/ivshmem"));
    add("-qtest", &format!("unix:{sockets}/qtest"));
    add("-qtest-log", "none");
    DEVICES.iter().for_each(|device| add("-device", device));
    guest.companions.push(Box::new((card, folder)));
    Ok(())
}
