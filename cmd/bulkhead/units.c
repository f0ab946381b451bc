#include "units.h"

#include <ctype.h>

#include "base/alloc.h"

/* Reads digits with perhaps one point, and moves past them. Negative if there are none. */
static long double read_decimal(const char **text)
{
	size_t length = strspn(*text, "0123456789.");
	char digits[32] = "", *end;
	long double value;

	if (length == 0 || length >= sizeof(digits))
		return -1;
	value = strtold(memcpy(digits, *text, length), &end);
	*text += length;
	return *end ? -1 : value;
}

int units_parse_size(const char *text, int64_t *bytes, struct bh_err *err)
{
	static const char prefixes[] = "kmgtp";
	const char *rest = text, *prefix;
	long double value = read_decimal(&rest);

	rest += *rest == ' ';
	prefix = *rest ? strchr(prefixes, tolower((unsigned char)*rest)) : NULL;
	if (prefix) {
		value *= INT64_C(1) << (10 * (prefix - prefixes + 1));
		rest += 1 + (tolower((unsigned char)rest[1]) == 'i');
	}
	rest += tolower((unsigned char)*rest) == 'b';
	if (value < 0 || value > INT64_MAX || *rest)
		return bh_refuse(err, EINVAL, "invalid size \"%s\": expected one such as 512m",
				 text);
	*bytes = (int64_t)value;
	return 0;
}

/* Reads a unit of time and moves past it. Returns its nanoseconds, or 0. */
static int64_t read_time_unit(const char **text)
{
	static const struct {
		const char *name;
		int64_t ns;
	} units[] = {
		{ "ns", 1 },
		{ "us", 1000 },
		{ "\u00b5s", 1000 },
		{ "ms", 1000000 },
		{ "s", 1000000000 },
		{ "m", 60000000000 },
		{ "h", 3600000000000 },
	};

	for (size_t i = 0; i < bh_countof(units); i++) {
		const char *rest = bh_skip_prefix(*text, units[i].name);

		if (rest) {
			*text = rest;
			return units[i].ns;
		}
	}
	return 0;
}

int units_parse_duration(const char *text, int64_t *ms, struct bh_err *err)
{
	const char *rest = bh_streq(text, "0") ? "0s" : text;
	long double total_ns = 0;

	do {
		long double value = read_decimal(&rest);
		int64_t unit_ns = read_time_unit(&rest);

		total_ns += value * unit_ns;
		if (value < 0 || !unit_ns || total_ns > INT64_MAX / 2)
			return bh_refuse(err, EINVAL,
					 "invalid duration \"%s\": expected one such as 1m30s",
					 text);
	} while (*rest);
	*ms = ((int64_t)total_ns + 999999) / 1000000;
	return 0;
}

int units_parse_timeout(const char *text, int64_t *ms, struct bh_err *err)
{
	bh_auto(bh_freep) char *in_seconds = bh_format("%ss", text);

	if (!text[strspn(text, "0123456789.")] && units_parse_duration(in_seconds, ms, err) == 0)
		return 0;
	return units_parse_duration(text, ms, err);
}
