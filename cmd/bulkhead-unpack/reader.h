/* Reads one layer of an image: a tar archive, which may be compressed. It is hostile. */
#pragma once

#include <archive_entry.h>

#include "base/err.h"

struct reader_config {
	int fd;		      /* read from its start, whatever its offset */
	const char *diff_id;  /* the digest of the uncompressed archive, or NULL to take any */
	uint64_t *bytes_left; /* how much more may come out of the decompressor */
	void (*on_input)(void *context, size_t size);
	void *context;
};

struct reader;

int reader_open(const struct reader_config *config, struct reader **out, struct bh_err *err);
void reader_free(struct reader *reader);
BH_DEFINE_AUTO(struct reader *, reader_free)

/* Returns 1 with an entry that lasts until the next call, or 0 once the digest has matched. */
int reader_next(struct reader *reader, struct archive_entry **entry, struct bh_err *err);

/* Reads the entry's content. Returns size, or less at its end. */
ssize_t reader_read(struct reader *reader, void *out, size_t size, struct bh_err *err);
