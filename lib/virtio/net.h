/*
 * A virtio NIC (virtio 1.2, section 5.1) in front of a tap. Frames move between guest
 * memory and the tap in one copy, and the host kernel checks them. Only net/flows.h reads their
 * headers.
 */
#pragma once

#include "jail/jail.h"
#include "protocol/vm.h"
#include "virtio/device.h"

extern const struct jail_syscall virtio_net_syscalls[];

int virtio_net_new(struct bh_loop *loop, unsigned slot, struct virtio_device **out,
		   struct bh_err *err);

/*
 * Takes a non-blocking tap whose frames start with a struct virtio_net_hdr_v1, even on failure.
 * With -1 the NIC is unplugged: what the guest sends is dropped. flows_fd, unless it is -1, is an
 * empty table from net_flows_create for the NIC to keep, and stays the caller's.
 */
int virtio_net_set_tap(struct virtio_device *device, int tap_fd, int flows_fd, struct bh_err *err);
