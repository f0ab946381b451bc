/* Copies guest RAM between the file that QEMU runs on and a template's. */
#pragma once

#include "base/err.h"

/* The target holds only zeroes at first. Pages of zeroes are not written, so they stay holes. */
int qemu_ram_copy(int from_fd, int to_fd, uint64_t size, struct bh_err *err);
