// Stands in for a device tree's `generic-uio` node, on a machine that has no device tree. The maps
// and the interrupt are those of emulated PCI devices, as `tests/devices/protocol.rs` places them.
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/sizes.h>
#include <linux/uio_driver.h>

enum { CARD_SLOT = 3, MAILBOX_SLOT = 6, WINDOW = 4 * SZ_128K + 0x400, DOORBELL = 12 };

static struct pci_dev *__init enabled(int slot)
{
	struct pci_dev *device = pci_get_domain_bus_and_slot(0, 0, PCI_DEVFN(slot, 0));

	return device && pci_enable_device(device) == 0 ? device : NULL;
}

static int __init add_node(struct pci_dev *card, struct pci_dev *mailbox)
{
	struct uio_info info = { .name = "board", .version = "1", .irq = mailbox->irq };
	struct resource maps[] = {
		DEFINE_RES_MEM_NAMED(pci_resource_start(card, 2) + WINDOW, SZ_64K, "window"),
		DEFINE_RES_MEM_NAMED(pci_resource_start(card, 0) + DOORBELL, 4, "ring"),
		DEFINE_RES_MEM_NAMED(pci_resource_start(mailbox, 0), SZ_4K, "mailbox"),
	};

	return PTR_ERR_OR_ZERO(platform_device_register_resndata(
		NULL, "uio_pdrv_genirq", PLATFORM_DEVID_NONE, maps, ARRAY_SIZE(maps), &info, sizeof(info)));
}

static int __init start(void)
{
	struct pci_dev *card = enabled(CARD_SLOT), *mailbox = enabled(MAILBOX_SLOT);

	return card && mailbox ? add_node(card, mailbox) : -ENODEV;
}
module_init(start);

MODULE_DESCRIPTION("A platform device for uio_pdrv_genirq");
MODULE_LICENSE("Dual MIT/GPL");
