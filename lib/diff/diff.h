/*
 * Shows a person what a sandbox changed. Names and contents are the sandbox's, so every character
 * that a terminal would obey, or would not show, is written as an escape such as \x1b or \u{202e}.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

/* One version of a file. */
struct diff_side {
	mode_t mode; /* with its type; 0 if there is no such file */
	const void
		*data; /* of a file or a symlink; NULL, with a size, if it is too large to show */
	size_t size;
};

enum diff_flags {
	DIFF_COLOR = 1 << 0,
	DIFF_BINARY_AS_TEXT = 1 << 1, /* a script can hold a NUL, and still run */
};

/* Appends a heading and a unified diff, which diff(1) makes in a jail. */
int diff_format(const char *path, const struct diff_side *old, const struct diff_side *new,
		unsigned flags, struct bh_buf *out, struct bh_err *err);

/* Returns "added", "removed" or "changed". */
const char *diff_verb(mode_t old_mode, mode_t new_mode);

/* escape.c */

/* Appends a line's text, of which only tabs stay as control characters. */
void diff_escape(const void *text, size_t size, struct bh_buf *out);

/* Returns a file's name as one line, which no other name gives. The caller frees it. */
char *diff_quote(const char *name);
