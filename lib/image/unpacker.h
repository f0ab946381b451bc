/* Runs the jailed program that makes a file system of an image's layers. It is not trusted. */
#pragma once

#include "base/err.h"
#include "protocol/unpacker.h"

/* Returns its last report, for bh_message_free. Progress is shown on progress_fd, unless it is -1.
 */
int unpacker_run(const char *libexec_dir, int image_fd, int output_fd, int progress_fd,
		 Unpacker__Report **out, struct bh_err *err);

/* Makes an empty file system. size is UNPACKER_BLANK_SMALL or UNPACKER_BLANK_FULL. */
int unpacker_format(const char *libexec_dir, const char *size, int output_fd, struct bh_err *err);
