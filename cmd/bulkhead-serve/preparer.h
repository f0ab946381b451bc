/* Prepares the templates in a child process, for `bulkhead mcp`, whose client cannot wait. */
#pragma once

#include "base/err.h"

/* It must precede any other thread. The child, and all that it starts, ends when we do. */
int preparer_start(struct bh_err *err);
