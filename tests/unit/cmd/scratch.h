/* A scratch folder with a home in it, for tests that describe the host's files as shell scripts. */
#pragma once

#include "unit.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"

static char *top, *home;

/* Runs a script in the home. `program PATH...` makes executable scripts, and `file` plain files. */
static inline void shell(const char *script)
{
	bh_auto(bh_freep) char *whole = bh_format(
		"set -e; cd; file() { for f; do mkdir -p \"$(dirname \"$f\")\"; echo text >\"$f\"; done; }\n"
		"program() { file \"$@\"; for f; do echo '#!/bin/sh' >\"$f\"; done; chmod +x \"$@\"; }\n%s",
		script);

	assert_int_equal(system(whole), 0); /* NOLINT(cert-env33-c) */
}

/* Returns text with each "~" replaced by the home. It is valid until the eighth call after this. */
static inline const char *expand(const char *text)
{
	static struct bh_buf results[8];
	static size_t next;
	struct bh_buf *out = &results[next++ % bh_countof(results)];

	bh_buf_free(out);
	for (; *text; text++)
		bh_buf_printf(out, "%s", *text == '~' ? home : (char[]){ *text, '\0' });
	return bh_buf_text(out);
}

/* Keeps only what the tests' runner has set. */
static inline void clear_environment(void)
{
	static const char *const names[] = { "PLAIN_BUILD", "CMOCKA_MESSAGE_OUTPUT" };
	char *values[bh_countof(names)];

	for (size_t i = 0; i < bh_countof(names); i++)
		values[i] = bh_strdup(getenv(names[i]) ?: "");
	clearenv();
	for (size_t i = 0; i < bh_countof(names); i++) {
		setenv(names[i], values[i], 1);
		free(values[i]);
	}
}

static inline int make_scratch(void **unused)
{
	static char *parent;
	bh_auto(bh_freep) char *pattern = NULL;
	struct bh_err err;

	parent = parent ?: realpath(getenv("TMPDIR") ?: "/tmp", NULL);
	pattern = bh_format("%s/scratch.XXXXXX", parent);
	top = bh_strdup(mkdtemp(pattern));
	home = bh_format("%s/home", top);
	umask(022);
	clear_environment();
	setenv("HOME", home, 1);
	setenv("PATH", "/usr/bin:/bin", 1);
	setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
	return bh_make_dirs(home, 0755, &err);
}

static inline int remove_scratch(void **unused)
{
	struct bh_err err;
	int result = bh_remove_tree(AT_FDCWD, top, &err);

	free(top);
	free(home);
	return result;
}
