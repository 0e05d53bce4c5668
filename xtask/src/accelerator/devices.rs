//! VFIO and UIO, on QEMU's PCI devices.

use anyhow::Result;
use xshell::Shell;

use crate::linux_guest::LinuxGuest;

const MODULES: [&str; 6] = [
    "virt/lib/irqbypass",
    "drivers/vfio/vfio",
    "drivers/vfio/vfio_virqfd",
    "drivers/vfio/vfio_iommu_type1",
    "drivers/vfio/pci/vfio-pci-core",
    "drivers/vfio/pci/vfio-pci",
];
const MACHINE: [&str; 6] = ["-M", "q35", "-device", "intel-iommu,intremap=on", "-device", "edu"];

pub fn add(_: &Shell, guest: &mut LinuxGuest<'_>) -> Result<()> {
    guest.emulator_arguments.extend(MACHINE.map(str::to_owned));
    guest.kernel_arguments.push("intel_iommu=on");
    guest.load_modules(&MODULES)?;
    let script = "echo 1234 11e8 >/sys/bus/pci/drivers/vfio-pci/new_id
        chown user /dev/vfio/[0-9]*
        su user -c 'test -w /dev/vfio/[0-9]*'";
    guest.add_step("vfio-binds", 30, script)
}
