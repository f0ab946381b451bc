/*
 * Acts on the stopped guest's PCI devices as its kernel would, through QEMU's qtest socket. That is
 * how a device that QEMU cannot save is taken out of the machine and put back, unseen by the guest.
 * A call runs the event loop, since QEMU may need the devices to answer: make none from a callback.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"
#include "protocol/machine.pb-c.h"

/* A place on the bridge of the QEMU engine's board. */
struct pci_address {
	unsigned slot, function;
};

/* A run of accesses. The first failure sticks, and makes the rest do nothing. */
struct pci_session {
	struct bh_loop *loop;
	struct bh_watch socket;
	size_t replies_due;
	struct bh_buf input;
	uint32_t value; /* in the last reply */
	struct bh_err failure;

	uint32_t guest_selection; /* what the guest had put in the address port */
	unsigned bus;
};

/* Borrows the socket, on which QEMU may still owe replies to others. End it even after a failure.
 */
void pci_begin(struct pci_session *session, struct bh_loop *loop, int qtest_fd, size_t replies_due);
int pci_end(struct pci_session *session, struct bh_err *err);

/* Records the writes that would bring a new virtio device to the state of the one at an address. */
void pci_record(struct pci_session *session, struct pci_address address, Machine__PciDevice *out);
void pci_replay(struct pci_session *session, struct pci_address address,
		const Machine__PciDevice *saved);

/* Has QEMU remove every function of these slots, which are given as bits. */
void pci_eject(struct pci_session *session, uint32_t slots);
