/*
 * Errors as an errno and a sentence. A function that can fail takes err last and returns 0 or
 * -errno; only the top of a command or request reports it.
 */
#pragma once

#include "base/macro.h"

/* Flat, so that a child can send it up a pipe. */
struct bh_err {
	int code;
	char text[2048];
};

void bh_err_set(struct bh_err *err, int code, bool explain, const char *format, ...) bh_printf(4);
void bh_err_prepend(struct bh_err *err, const char *format, ...) bh_printf(2);

/* Inline, so that compilers and analysers see that a failure is negative. */
static inline int bh_err_result(const struct bh_err *err)
{
	int result = -err->code;

	return result < 0 ? result : -EIO;
}

/* Records "MESSAGE: the text of code". The text is in lower case, which is what callers match. */
#define bh_fail(err, code, ...) (bh_err_set(err, code, true, __VA_ARGS__), bh_err_result(err))

/* Records a message that says it all by itself. */
#define bh_refuse(err, code, ...) (bh_err_set(err, code, false, __VA_ARGS__), bh_err_result(err))

/* Prepends what the caller was doing. */
#define bh_wrap(err, ...) (bh_err_prepend(err, __VA_ARGS__), bh_err_result(err))

/*
 * Rewords a failure of ours so that it does not read as the container's: Docker and Podman turn
 * "no such file or directory" anywhere in an error into "command not found".
 */
int bh_err_own(struct bh_err *err);
