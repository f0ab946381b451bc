/*
 * Sums up the notices of a command for its user. They are lines as audit.c words them, among
 * others, and the guest has chosen the names in them. These are pure functions.
 */
#pragma once

#include "base/buffer.h"

/* Appends each notice once, and a single one for all the destinations that no rule allows. */
void refusals_sum_up(const char *notices, struct bh_buf *out);

/* Appends a line with the flags that would allow what was refused, if there are any. */
void refusals_advise(const char *notices, struct bh_buf *out);
