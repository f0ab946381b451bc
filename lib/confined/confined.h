/*
 * Runs one of the system's programs in a jail, where it can only read what it is given. Its input
 * may be hostile, so its output is too.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "protocol/confine.h"

struct confined_bytes {
	const void *data;
	size_t size;
};

struct confined_job {
	const char *const *argv;		  /* starts with a name, and ends with NULL */
	char *const *envp;			  /* may be NULL */
	const char *folders[CONFINE_FOLDERS_MAX]; /* that it may read, as the first one's owner */
	struct confined_bytes files[CONFINE_FILES_MAX]; /* it finds them as /3 and /4 */
	size_t file_count;
	int64_t deadline_ms; /* on the clock of bh_now_ms */
};

/*
 * Appends the program's output to out, and returns its exit status. -ENOENT if the system has no
 * such program, and -EFBIG if it writes more than max_size.
 */
int confined_run(const struct confined_job *job, size_t max_size, struct bh_buf *out,
		 struct bh_err *err);

/* A program that answers questions for as long as it runs. */
struct confined;

int confined_start(const struct confined_job *job, struct confined **out, struct bh_err *err);

/* Kills it. */
void confined_free(struct confined *program);
BH_DEFINE_AUTO(struct confined *, confined_free)

/* Writes to its input, without waiting. Returns 0 or -errno. */
int confined_write(struct confined *program, const char *text);

/* Appends some of its output to out. Returns how much, 0 at the end, or -errno. */
ssize_t confined_read(struct confined *program, struct bh_buf *out);
