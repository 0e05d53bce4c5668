//! The kernel's RPMsg drivers and remoteproc, whose processor is played by a program.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::add_c_host;
use crate::linux_guest::LinuxGuest;
use crate::workspace;

/// In the order of loading.
const MODULES: [&str; 6] =
    ["rpmsg_core", "rpmsg_ns", "rpmsg_char", "rpmsg_ctrl", "virtio_rpmsg_bus", "soft_remoteproc"];

pub fn add(sh: &Shell, guest: &mut LinuxGuest<'_>) -> Result<()> {
    eprintln!(
        "Remoteproc, virtio and the RPMsg drivers are the kernel's own. A driver of ours and a \
         process in the guest stand in for the remote processor."
    );
    add_programs(sh, guest)?;
    let own = "xtask/src/accelerator/rpmsg/modules";
    let built = guest.build_modules(own, &["drivers/remoteproc", "drivers/rpmsg"])?;
    guest.load_modules(&["drivers/virtio/virtio_ring", "drivers/virtio/virtio"])?;
    MODULES.iter().try_for_each(|it| guest.load_module_file(&built.join(format!("{it}.ko"))))?;
    guest.image.write("lib/firmware/soft-processor", "Remoteproc needs a file.\n")?;
    guest.add_step("rpmsg", 180, include_str!("step.sh"))
}

fn add_programs(sh: &Shell, guest: &LinuxGuest<'_>) -> Result<()> {
    // With the features of `cargo test --workspace`, which has then built it already.
    cmd!(sh, "cargo build --quiet --workspace --example rpmsg").run()?;
    guest.add_program(&workspace::target_dir().join("debug/examples/rpmsg"), "rpmsg")?;
    add_c_host(sh, guest, "rpmsg")
}
