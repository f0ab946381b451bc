/* Finds the installation that the running program belongs to, wherever that was put. */
#pragma once

#include "base/err.h"

#define PROGRAMS_LIBEXEC "/libexec/bulkhead"

/* Gives the folder that holds bin, lib and libexec. The caller frees *out. */
int programs_find_prefix(char **out, struct bh_err *err);

/* Gives the path of one of our programs in libexec. The caller frees *out. */
int programs_find(const char *name, char **out, struct bh_err *err);
