/*
 * A layer of memory: a file of nothing but pages, whose size and checksum the machine file records.
 *
 * Reading a layer whole would make a fork as slow as its parent is large. So a layer whose checksum
 * is known to be right is sealed: the nanoseconds of its modification time are set to a hash of its
 * inode and of the host's boot. A write, a copy or a reboot breaks the seal, and the next use then
 * reads the layer once and seals it again.
 */
#pragma once

#include "base/fd.h"
#include "vm/snapshot/snapshot.h"

/* Reads exactly size bytes from a VM. It gives up on one that is very slow. */
int vm_layer_read_stream(int stream_fd, void *out, size_t size, struct bh_err *err);

/* Makes a new layer in a folder from the next bytes of a stream. A failure leaves no file. */
int vm_layer_receive(int stream_fd, uint64_t bytes, int dir_fd, struct vm_layer *out,
		     struct bh_err *err);

/* Opens a layer for reading. It fails with EBADMSG if that is missing or damaged. */
int vm_layer_open(int dir_fd, const Snapshot__Layer *about, struct vm_layer *out,
		  struct bh_err *err);

/*
 * Opens layers of a folder for a VM. They come through a read-only mount, since the VM's file
 * server could otherwise open them again for writing, and so reach into other sandboxes.
 */
int vm_layer_lend(int dir_fd, const struct vm_layer *layers, size_t count, struct bh_fds *out,
		  struct bh_err *err);

void vm_layer_close(struct vm_layer *layer);
int vm_layer_copy(const struct vm_layer *layer, struct vm_layer *out, struct bh_err *err);
