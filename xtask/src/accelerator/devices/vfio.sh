for device in 03.0 04.0 05.0; do hand_over $device; done
as_user devices vfio
as_user devices-in-c vfio

# The kernel holds the hosts to exactly their budget.
ulimit -l 16
echo 2 >/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
as_user devices limits

# Runs a host, and finds in the kernel's log the two writes that it says have to fault.
with_faults() {
    dmesg -c >/dev/null
    status=0
    as_user "$@" >/tmp/said || status=$?
    cat /tmp/said
    [ $status = 0 ]
    [ "$(grep -c 'has to fault' /tmp/said)" = 2 ]
    for address in $(sed -n 's/this has to fault: //p' /tmp/said); do
        dmesg | grep -q "DMA Write.*\[00:04.0\] fault addr $address "
    done
    [ "$(dmesg | grep -c 'DMA Read')" = 0 ]
}
with_faults devices dma
with_faults devices-in-c dma
