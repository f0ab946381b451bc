/* What QEMU's command line and the engine that steers it must agree on. */
#pragma once

/*
 * virtio-fs and vsock are functions 0 and 1 of one PCI slot. So a single event plugs both, and the
 * guest has the share by the time that it answers on vsock.
 */
#define QEMU_FS_DEVICE                                                                                           \
	"{\"driver\":\"vhost-user-fs-pci\",\"id\":\"fs\",\"chardev\":\"fs\",\"bus\":\"slots\",\"addr\":\"2.0\"," \
	"\"multifunction\":true,\"tag\":\"share\",\"queue-size\":1024}"
#define QEMU_VSOCK_DEVICE \
	"{\"driver\":\"vhost-user-vsock-pci\",\"id\":\"vsock\",\"chardev\":\"vsock\",\"bus\":\"slots\",\"addr\":\"2.1\"}"
#define QEMU_SHARE_SLOT 2
/* A guest that is to become a template has this device only to eject it: see qemu_save. */
#define QEMU_MARKER_DEVICE "pci-testdev,id=marker,bus=slots,addr=3"
/* The PCI slot of the first engine_slot. */
#define QEMU_FIRST_ADDED_SLOT 8
