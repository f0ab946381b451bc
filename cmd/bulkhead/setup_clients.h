/* How each client's settings come to name bulkhead. These functions only transform text. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

struct setup_client {
	const char *name;
	const char *file;
	const char *program; /* which of ours it runs */
	const char *then;    /* what makes the change take effect, or NULL */

	/* Appends to out what old must become, given the program's path. old may be empty. */
	int (*merge)(const char *old, const char *path, struct bh_buf *out, struct bh_err *err);
};

/* NULL if there is none of that name. */
const struct setup_client *setup_find_client(const char *name);
