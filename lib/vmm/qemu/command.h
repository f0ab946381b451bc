/* QEMU's command line. No tenant's text ever goes on it. */
#pragma once

#include "protocol/vm_control.h"

#define QEMU_ARGUMENTS_MAX 100

struct qemu_command {
	size_t count;
	char *argv[QEMU_ARGUMENTS_MAX + 1];
	unsigned emulator_version; /* the major one; 0 unless it emulates */
};

/* Appends an option and its value. */
bh_printf(3) void qemu_add(struct qemu_command *command, const char *option, const char *format,
			   ...);

/*
 * Appends the board, the processors, the firmware, the bus "slots" and the kernel's command line.
 * The folder of the host's architecture defines this.
 */
void qemu_add_board(struct qemu_command *command, const struct launch *launch);

/* Returns the JSON with which device_add gives that board a vCPU under KVM. The caller frees it. */
char *qemu_vcpu_device(unsigned number);

/* Names descriptor N as /fd/N. The result is for execve, and is never freed. */
char **qemu_command(char *program, const char *firmware_dir, const struct launch *launch);
