/* Describing a file of the host in a journal's terms. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "journal/format.h"

/*
 * Describes a name in a folder, or dir_fd itself if the name is "". It follows no symlink. A
 * missing name is a success, with the mode 0. Returns 0 or -errno.
 */
int journal_stamp(int dir_fd, const char *name, struct journal_stamp *out);

/* Tells whether two stamps agree in type, permissions, size and time of modification. */
bool journal_stamps_alike(const struct journal_stamp *a, const struct journal_stamp *b);

/* Tells whether two stamps are of one file. It ignores the device, which a reboot may renumber. */
bool journal_same_file(const struct journal_stamp *a, const struct journal_stamp *b);

/* Tells whether an xattr is of a kind that a guest can change. The journal keeps only those. */
bool journal_keeps_xattr(const char *name);

/* Appends the tail of a file's record. path leads to fd's own file. Returns 0 or -errno. */
int journal_encode_tail(int fd, const char *path, mode_t mode, struct bh_buf *out);

struct journal_xattr {
	const char *name;
	const void *value;
	size_t size;
};

/* Reads the next xattr of a tail whose target has been read. Returns false at the end. */
bool journal_next_xattr(struct bh_reader *tail, struct journal_xattr *out);
