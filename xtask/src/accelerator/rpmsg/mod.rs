//! The kernel's RPMsg drivers and remoteproc, whose processor is played by a program.

use anyhow::Result;
use xshell::Shell;

use crate::linux_guest::LinuxGuest;

/// In the order of loading.
const MODULES: [&str; 6] =
    ["rpmsg_core", "rpmsg_ns", "rpmsg_char", "rpmsg_ctrl", "virtio_rpmsg_bus", "soft_remoteproc"];

pub fn add(_: &Shell, guest: &mut LinuxGuest<'_>) -> Result<()> {
    let own = "xtask/src/accelerator/rpmsg/modules";
    let built = guest.build_modules(own, &["drivers/remoteproc", "drivers/rpmsg"])?;
    guest.load_modules(&["drivers/virtio/virtio_ring", "drivers/virtio/virtio"])?;
    MODULES.iter().try_for_each(|it| guest.load_module_file(&built.join(format!("{it}.ko"))))?;
    guest.image.write("lib/firmware/soft-processor", "Remoteproc needs a file.\n")?;
    guest.add_step("rpmsg", 120, include_str!("step.sh"))
}
