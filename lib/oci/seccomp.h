/* A seccomp profile as a BPF program: compiled on the host, and loaded by the agent. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "oci/names.h"
#include "oci/oci.pb-c.h"

/* What a profile may name. */
extern const struct oci_name oci_seccomp_actions[];
extern const struct oci_name oci_seccomp_operators[];
extern const struct oci_name oci_seccomp_flags[];

/*
 * Appends an array of struct sock_filter to program, or nothing for an empty profile, and sets
 * flags to the SECCOMP_FILTER_FLAG_* to load it with. As under runc, system calls that libseccomp
 * does not know are skipped, and those newer than any in the profile fail with ENOSYS.
 *
 * Programs are kept in cache_dir, which is made if missing and which only the caller's user may
 * write. It may be NULL. A cache that is damaged or cannot be written only costs time.
 */
int oci_seccomp_compile(const Oci__Seccomp *profile, const char *cache_dir, struct bh_buf *program,
			uint32_t *flags, struct bh_err *err);
