# Each mistake of setting a device up gets its own error.
as_user "devices refused 00:1e.0 'no PCI device at that address'"
as_user "devices refused ../0 'an address looks like'"
as_user "devices refused 00:08.0 'bound to no driver'"
bind 08.1 uio_pci_generic
as_user "devices refused 00:08.1 'bound to uio_pci_generic'"
bind 08.0 vfio-pci
as_user "devices refused 00:08.0 'this user may not open /dev/vfio/'"
hand_over 08.0
as_user "devices refused 00:08.0 'not viable: unbind 0000:00:08.1 from uio_pci_generic'"
unbind 08.0
unbind 08.1
