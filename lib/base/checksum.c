#include "base/checksum.h"

/* Compiled in, so that no program has another library to load as it starts. */
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t bh_checksum(const void *data, size_t size)
{
	return bh_hash(0, data, size);
}

uint64_t bh_hash(uint64_t seed, const void *data, size_t size)
{
	return XXH3_64bits_withSeed(data, size, seed);
}
