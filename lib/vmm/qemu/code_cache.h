/*
 * Keeps the emulator from running code that a read of a file has replaced. QEMU drops what it
 * translated from memory when it sees a write there, and it sees none of ours. The guest's kernel
 * clears a new page of its page cache, which QEMU does see, but a direct read lands in a program's
 * own memory as that is. So QEMU is asked to write there too, through its qtest socket.
 */
#pragma once

#include <pthread.h>

#include "base/iov.h"
#include "fs/server.h"
#include "virtio/memory.h"

struct code_cache {
	int qtest_fd;
	const struct guest_mem *mem;
	/* Ends a wait for QEMU, which may itself be waiting for the device to stop. */
	bool (*is_wanted)(void *context);
	void *context;

	pthread_mutex_t lock;
	size_t replies_due;
};

/*
 * Has QEMU forget code in a reply's buffers. Call it between serving a request and giving it back.
 * It waits for QEMU. Thread-safe.
 */
void code_cache_invalidate(struct code_cache *cache, const struct fs_buffers *buffers,
			   size_t reply_size);

/*
 * Call it before a device fills buffers in mem, if it cannot tell which reads are direct. False if
 * the wait was ended, after which QEMU may yet clear the buffers. Thread-safe.
 */
bool code_cache_clear(struct code_cache *cache, const struct guest_mem *mem,
		      struct iov_span buffers);
