# What the steps share. A device is named by its slot and function, such as 04.0.
pci=/sys/bus/pci/devices/0000:00

unbind() {
    if [ -e "$pci:$1/driver" ]; then echo "0000:00:$1" >"$pci:$1/driver/unbind"; fi
}

bind() {
    unbind "$1"
    echo "$2" >"$pci:$1/driver_override"
    echo "0000:00:$1" >/sys/bus/pci/drivers_probe
}

# Binds a device to vfio-pci, and gives its group to the user.
hand_over() {
    bind "$1" vfio-pci
    chown user "/dev/vfio/$(basename "$(readlink "$pci:$1/iommu_group")")"
}

as_user() {
    su user -c "$*"
}

