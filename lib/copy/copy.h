/*
 * Copies a file or a tree over a stream, into a guest or out of it. It carries content, symlinks,
 * permissions and times of change. The receiver does not trust the stream.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

#define COPY_DEPTH_MAX 256

/*
 * Sends what path leads to. Symlinks beneath it are sent as they are. Devices, sockets and pipes
 * are left out, each with a line on stderr.
 */
int copy_send(const char *path, int stream_fd, struct bh_err *err);

struct copy_destination {
	const char *path;
	const char *name; /* what it is called in path, if that is a folder; see copy_name_of */
	mode_t umask;
	uint64_t bytes_max; /* with a block for each file, and nothing for zeroes */
};

/*
 * Receives as cp -r would. Nothing is written but the destination and what lies beneath it, no
 * symlink in there is followed, and a file takes its name only once it is whole.
 */
int copy_receive(int stream_fd, const struct copy_destination *to, struct bh_err *err);

/* The last part of a source's path, or "." if that stands for its content. The caller frees it. */
char *copy_name_of(const char *source);
