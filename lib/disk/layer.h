/*
 * A layer is a sparse file that holds some of a disk's blocks, and a map of which. Its content may
 * be damaged or hostile. Thread-safe.
 *
 * Version 1 has three parts, each at a multiple of 4 KiB. Numbers are little-endian.
 *
 *   header  One sector of 512 bytes, with the sizes and a bit for each group of the map in use.
 *   map     Sectors of 63 words, with a bit for each block that the layer holds.
 *   blocks  Each block at its own place. One that is held but is a hole reads as zeroes.
 *
 * Every sector ends in a checksum, and changes in one write. Bits are only ever set, and only once
 * what they stand for is durable. So after a crash the map may lack what was not committed, but it
 * never claims a block whose data is missing.
 */
#pragma once

#include "base/err.h"

#define LAYER_BLOCK_BYTES UINT64_C(4096)
#define LAYER_SIZE_MAX (8192 * BH_GIB)

struct layer_shape {
	uint64_t size_bytes; /* a multiple of the block size */
	uint64_t base_bytes; /* of the file at the bottom of its stack */
};

struct layer;

/* Makes an empty file a layer that holds nothing. The caller syncs the file. */
int layer_create(int fd, const struct layer_shape *shape, struct bh_err *err);

/* Reads only the header. fd stays the caller's, and must outlast the layer. -EBADMSG if damaged. */
int layer_open(int fd, struct layer **out, struct bh_err *err);

/* Marks that were not committed are lost. */
void layer_free(struct layer *layer);
BH_DEFINE_AUTO(struct layer *, layer_free)

const struct layer_shape *layer_shape(const struct layer *layer);

/* Where a block lies in the file. */
uint64_t layer_offset(const struct layer *layer, uint64_t block);

/*
 * Says whether the layer holds a block, and returns how many from there on are alike: at least 1
 * and at most max_count. It holds none beyond its size. -EBADMSG if that part of the map is
 * damaged.
 */
int64_t layer_find(struct layer *layer, uint64_t block, uint64_t max_count, bool *held,
		   struct bh_err *err);

/* Has the layer hold blocks that were just written whole. It commits when many marks wait. */
int layer_mark(struct layer *layer, uint64_t block, uint64_t count, struct bh_err *err);

/*
 * Makes all earlier writes and marks durable. -ENOSPC may pass. After -EIO the host has dropped
 * some of the data, so every later commit fails too.
 */
int layer_commit(struct layer *layer, struct bh_err *err);
