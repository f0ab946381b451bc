/* Copies guest RAM between the file that QEMU runs on and a template's. */
#pragma once

#include "base/err.h"

/*
 * Copies RAM into a file that holds only zeroes. Pages of zeroes are not written, so they stay
 * holes.
 */
int qemu_ram_copy(int from_fd, int to_fd, uint64_t size, struct bh_err *err);
