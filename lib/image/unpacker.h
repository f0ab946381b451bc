/* Runs the jailed program that makes a file system of an image's layers. It is not trusted. */
#pragma once

#include "base/err.h"
#include "image/unpacker.pb-c.h"

#define UNPACKER_PROGRAM "bulkhead-unpack"
#define UNPACKER_ARGUMENT "--from-bulkhead"

/* Over all layers, with the files that later ones remove. */
#define IMAGE_BYTES_MAX (64 * BH_GIB)
#define IMAGE_FILES_MAX 2000000

/* What it is started with. Its stdin and stderr lead nowhere. */
enum {
	UNPACKER_FD_REPORTS = 1,
	UNPACKER_FD_IMAGE = 3, /* a folder in skopeo's dir: format */
	UNPACKER_FD_OUTPUT,    /* an empty file */
	UNPACKER_FD_END,
};

/* Returns its last report, for bh_message_free. Progress is shown on progress_fd, unless it is -1.
 */
int unpacker_run(const char *libexec_dir, int image_fd, int output_fd, int progress_fd,
		 Unpacker__Report **out, struct bh_err *err);
