/* The names that callers give to streams: a bare path, or SCHEME:///PATH?KEY=VALUE&... */
#pragma once

#include "base/err.h"

/* Starts as { 0 }. Escapes are undone. */
struct uri {
	char *scheme; /* "fifo" for a bare path */
	char **words; /* the path, then each key and its value, then NULL: a program's argv */
	size_t word_count;
};

int uri_parse(const char *text, struct uri *out, struct bh_err *err);

/* Suits bh_auto. */
void uri_free(struct uri *uri);
