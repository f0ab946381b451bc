/* A checksum that detects damage, though not forgery. Stored formats depend on its values. */
#pragma once

#include "base/macro.h"

uint64_t bh_checksum(const void *data, size_t size);
