/*
 * A stopped machine in two files: its RAM, and the state of everything else. They are the host's,
 * and valid only on the CPU model that made them, but they may be stale or damaged.
 */
#pragma once

#include "vmm/kvm/machine.h"

/* The vCPUs have stopped. This stops the devices. */
int snapshot_save(struct machine *machine, int memory_fd, int state_fd, struct bh_err *err);

/* Into a machine that was just built, from the files that its configuration names. */
int snapshot_restore(struct machine *machine, struct bh_err *err);
