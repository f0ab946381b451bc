/* Whether the host has room for another sandbox. Thread-safe. */
#pragma once

#include "base/err.h"

struct capacity {
	uint64_t memory_bytes, disk_bytes; /* that are free */
};

/* The disk is the one that holds the folder. Memory is bounded by our cgroups too. */
struct capacity capacity_measure(int dir_fd);

/* Fails with -EAGAIN. starting counts the sandboxes whose memory does not show yet. */
int capacity_check(struct capacity free, uint32_t memory_mib, uint32_t starting,
		   struct bh_err *err);

/* Does both for one of the broker's sandboxes. */
int capacity_check_host(uint32_t starting, struct bh_err *err);

/* Fails with -EAGAIN unless the disk can take that much of a guest's memory, and stay usable. */
int capacity_check_save(struct capacity free, uint32_t memory_mib, struct bh_err *err);

/* Does it for the broker's disk. */
int capacity_check_host_save(uint32_t memory_mib, struct bh_err *err);

/* Fails with -EAGAIN unless that disk can take more of an upload or of a fetched image. */
int capacity_check_host_transfer(struct bh_err *err);

/*
 * Waits for a turn to start a guest, so that a burst of requests can neither outrun the measure of
 * memory nor take every CPU. Fails with -EAGAIN if the host is full, or if no turn comes in time.
 */
int capacity_begin_start(struct bh_err *err);
void capacity_end_start(void);
