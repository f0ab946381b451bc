/* What the files that validate a configuration share. Errors start with the path of the field. */
#pragma once

#include <inttypes.h>

#include "oci/spec.h"

int oci_linux_check(Oci__Spec *spec, struct bh_err *err);

static inline int check_range(int64_t value, int64_t min, int64_t max, const char *field,
			      struct bh_err *err)
{
	if (value >= min && value <= max)
		return 0;
	return bh_refuse(err, ERANGE,
			 "%s: %" PRId64 " is out of range (%" PRId64 " to %" PRId64 ")", field,
			 value, min, max);
}

static inline int unsupported(const char *field, const char *reason, struct bh_err *err)
{
	return bh_refuse(err, ENOTSUP, "%s is not supported: %s", field, reason);
}

/* Frees an empty string, which Go does not tell from an absent one. */
static inline void drop_if_empty(char **text)
{
	if (bh_streq(*text, ""))
		free(bh_take(text));
}

static inline bool is_absolute(const char *path)
{
	return path && *path == '/';
}

/* Checks a device's numbers. min is -1 where that stands for any device. */
static inline int check_device_number(int64_t major, int64_t minor, int min, struct bh_err *err)
{
	if (check_range(major, min, (1 << 12) - 1, "major", err) < 0)
		return bh_err_result(err);
	return check_range(minor, min, (1 << 20) - 1, "minor", err);
}
