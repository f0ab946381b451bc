/* XXH3, which detects damage, though not forgery. Stored formats depend on its values. */
#pragma once

#include "base/macro.h"

uint64_t bh_checksum(const void *data, size_t size);

/* Hashes the key of a table. Each seed gives another function. */
uint64_t bh_hash(uint64_t seed, const void *data, size_t size);
