/*
 * Turns an image's layers into one ext4 file system. They are hostile, and are read twice: first to
 * check them and learn which files remain, and then, with the size known, for those files' content.
 */
#pragma once

#include "base/err.h"

struct unpack_layer {
	int fd;
	const char *diff_id; /* NULL takes any content */
};

struct unpack_job {
	const struct unpack_layer *layers; /* from the bottom up */
	size_t layer_count;
	int output_fd; /* an empty file */

	/* Over all layers, with what later ones remove. */
	uint64_t bytes_max, files_max;

	void (*on_progress)(unsigned percent); /* may be NULL */
	uint64_t least_blocks;		       /* to make room for, whatever the layers need */
};

int unpack(const struct unpack_job *job, struct bh_err *err);
