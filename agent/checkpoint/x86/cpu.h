/*
 * Checks that processes which were saved on one x86-64 CPU can run on another. criu's own check
 * crashes on a CPU that gives no model name.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

/* Appends the name of each feature that a process could come to depend on, after a space. */
void cpu_read_flags(struct bh_buf *out);

/* The same for the bits that are set in a word, from a list such as "0:sse3 9:ssse3". */
void cpu_name_bits(uint32_t word, const char *bits, struct bh_buf *out);

/* Compares the saved features with this CPU's. An error names the first that does not fit. */
int cpu_check_compatible(const char *saved_flags, const char *flags, struct bh_err *err);
