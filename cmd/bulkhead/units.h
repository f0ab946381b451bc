/* Quantities on the command line, spelled as Docker and runc take them. */
#pragma once

#include "base/err.h"

/* "1048576", "512m", "1.5GiB": units are powers of 1024, in any case. */
int units_parse_size(const char *text, int64_t *bytes, struct bh_err *err);

/* "500ms", "1m30s", "0.5h": Go's durations. What is left of a millisecond rounds up. */
int units_parse_duration(const char *text, int64_t *ms, struct bh_err *err);

/* The same, but a bare number is seconds, as it is to timeout(1). */
int units_parse_timeout(const char *text, int64_t *ms, struct bh_err *err);
