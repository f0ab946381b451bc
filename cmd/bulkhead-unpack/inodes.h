/* Turns the nodes of a tree into the inodes of a file system. */
#pragma once

#include "ext4.h"
#include "reader.h"
#include "tree.h"

struct inodes_plan {
	uint64_t inodes, blocks; /* the blocks are an upper bound */
};

/* Numbers the nodes that still have a name, and counts their links. The others keep inode 0. */
int inodes_plan(struct tree *tree, struct inodes_plan *out, struct bh_err *err);

/* Writes a node that has no data blocks in a layer. */
int inodes_write(struct ext4 *ext4, const struct node *node, struct bh_err *err);

/* Reads a regular file's content, to set its data_blocks. */
int inodes_measure_content(struct node *node, struct reader *reader, struct bh_err *err);

/* Writes a regular file with that content. Blocks of zeroes become holes. */
int inodes_write_content(struct ext4 *ext4, const struct node *node, struct reader *reader,
			 struct bh_err *err);
