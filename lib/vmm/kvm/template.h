/*
 * A stopped machine in two files: its RAM, and the state of everything else. They are the host's,
 * and valid only on the CPU model that made them, but they may be stale or damaged.
 */
#pragma once

#include "vmm/kvm/machine.h"

/* Stops the devices and saves the machine, whose vCPUs have stopped. */
int machine_save_template(struct machine *machine, int memory_fd, int state_fd, struct bh_err *err);

/* Restores into a machine that was just built, from the files that its configuration names. */
int machine_restore_template(struct machine *machine, struct bh_err *err);
