/* Loads an ELF kernel at its physical addresses. The file is the operator's, but may be damaged. */
#pragma once

#include "base/err.h"

struct vmlinux {
	uint64_t entry_gpa; /* the 32-bit entry that its PVH note names */
	uint64_t end_gpa;
};

/*
 * Loads the kernel into ram, which is zeroed guest memory from address 0. Only [lowest_gpa,
 * ram_size) is written.
 */
int vmlinux_load(int fd, uint8_t *ram, uint64_t lowest_gpa, uint64_t ram_size, struct vmlinux *out,
		 struct bh_err *err);
