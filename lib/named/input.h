/*
 * Gives a command our input without using that up. It looks at what comes next, sends a copy, and
 * takes those bytes only once the guest says that the command has read them. So the rest stays for
 * the next reader, as it would outside. The guest is not trusted, and can take only what it got.
 */
#pragma once

#include "base/err.h"

struct named_input;

/* Returns NULL unless fd is a file, a pipe or a stream socket. fd stays the caller's. */
struct named_input *named_input_new(int fd);
void named_input_free(struct named_input *input);
BH_DEFINE_AUTO(struct named_input *, named_input_free)

/*
 * Serves the stdin of a command that confirms its input, until that or the input ends. Returns 0,
 * or -errno if the input has failed after its first byte.
 */
int named_input_copy(struct named_input *input, int stream_fd);

/* Takes as much as the command has read in all, and nothing from then on. Thread-safe. */
void named_input_finish(struct named_input *input, uint64_t read_bytes);
