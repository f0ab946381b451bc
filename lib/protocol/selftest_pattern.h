/* The data that `bulkhead check` and its program in the guest send to each other. */
#pragma once

#include "base/err.h"

#define PATTERN_BYTES (4 * BH_MIB) /* of each file, and each way on a connection */

enum pattern_seed {
	PATTERN_FROM_HOST = 1,
	PATTERN_FROM_GUEST,
};

/* No two words of a pattern are equal, so data in the wrong place is noticed too. */
static inline uint64_t pattern_word(uint64_t seed, uint64_t index)
{
	return (index + (seed << 40)) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline void pattern_fill(void *data, size_t size, uint64_t seed)
{
	uint64_t *words = data;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = pattern_word(seed, i);
}

/* Fails unless data is a whole pattern. The error calls it name. */
static inline int pattern_verify(const char *name, const void *data, size_t size, uint64_t seed,
				 struct bh_err *err)
{
	const uint64_t *words = data;

	if (size != PATTERN_BYTES)
		return bh_refuse(err, EIO, "%s has %zu bytes, not %zu", name, size,
				 (size_t)PATTERN_BYTES);
	for (size_t i = 0; i < size / sizeof(*words); i++)
		if (words[i] != pattern_word(seed, i))
			return bh_refuse(err, EIO, "%s is wrong at byte %zu", name,
					 i * sizeof(*words));
	return 0;
}
