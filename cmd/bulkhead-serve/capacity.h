/* Whether the host has room for another sandbox. */
#pragma once

#include "base/err.h"

struct capacity {
	uint64_t memory_bytes, disk_bytes; /* that are free */
};

/* The disk is the one that holds the folder. */
struct capacity capacity_measure(int dir_fd);

/* Fails with -EAGAIN. starting counts the sandboxes whose memory does not show yet. */
int capacity_check(struct capacity free, uint32_t memory_mib, uint32_t starting,
		   struct bh_err *err);
