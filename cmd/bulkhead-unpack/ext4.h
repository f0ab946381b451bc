/* Makes an ext4 file system in a sparse file, through libext2fs and so without privilege. */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "base/err.h"

#define EXT4_BLOCK_BYTES 4096
#define EXT4_INODE_BYTES 256

struct ext4 {
	ext2_filsys fs;
	blk64_t next_block; /* blocks are given out in order */
};

/* Formats the empty file fd, with room for so many blocks and inodes but no root folder yet. */
int ext4_format(int fd, uint64_t blocks, uint64_t inodes, struct ext4 *out, struct bh_err *err);

/* Returns the blocks to ask for, so that the file system has this size: a multiple of 128 MiB. */
uint64_t ext4_blocks_within(uint64_t size_bytes);

/* Adds the journal, and writes all that is still in memory. */
int ext4_finish(struct ext4 *ext4, struct bh_err *err);

/* Suits bh_auto. */
void ext4_free(struct ext4 *ext4);

/* Returns 0, or records one of libext2fs's codes as the reason why a step failed. */
int ext4_check(errcode_t code, const char *step, struct bh_err *err);

/* An inode that is being written. */
struct ext4_file {
	struct ext4 *ext4;
	ext2_ino_t number;
	union {
		struct ext2_inode inode;
		struct ext2_inode_large large;
		uint8_t bytes[EXT4_INODE_BYTES];
	};
	ext2_extent_handle_t extents;
	struct ext2fs_extent last; /* not among them yet, since it may grow */
};

/* Gives it an empty tree of extents, which all but devices, pipes and short symlinks have. */
int ext4_file_use_extents(struct ext4_file *file, struct bh_err *err);

/* Writes blocks from number first on, which lies beyond all that it has. */
int ext4_file_append(struct ext4_file *file, uint64_t first, const void *data, size_t count,
		     struct bh_err *err);

/* Writes the inode. */
int ext4_file_finish(struct ext4_file *file, uint64_t size, struct bh_err *err);

/* Suits bh_auto. */
void ext4_file_free(struct ext4_file *file);
