/*
 * Compiled seccomp programs, on disk. An entry holds the whole profile that it came from, so no two
 * profiles can be mistaken for each other. Every failure is a miss.
 */
#pragma once

#include "base/buffer.h"
#include "oci/oci.pb-c.h"

/* Looks a profile up, and on a hit appends its program. */
bool seccomp_cache_find(const char *dir, const Oci__Seccomp *profile, struct bh_buf *program);

void seccomp_cache_store(const char *dir, const Oci__Seccomp *profile,
			 const struct bh_buf *program);
