uio_of() {
    echo "/dev/$(ls "$1/uio")"
}

bind 03.0 uio_pci_generic
bind 07.0 uio_pci_generic
chown user /dev/uio* $pci:03.0/config $pci:03.0/resource2 $pci:07.0/config
as_user devices uio-pci "$(uio_of $pci:03.0)" "$(uio_of $pci:07.0)"

insmod /modules/board.ko
device=$(uio_of /sys/devices/platform/uio_pdrv_genirq)
chown user "$device"
as_user devices uio-platform "$device"
as_user devices-in-c uio-platform "$device"
