/*
 * Checks which of the host's files a policy lets into the share. Callers open a source first and
 * pass the path of that descriptor, so that a symlink which is swapped in later changes nothing.
 */
#pragma once

#include "policy/policy.h"

/*
 * What a container gets from its own folder: the gate's bundles of trusted roots, and
 * NOTIFY_SOCKET.
 */
#define SHARE_TRUST_FILE "ca.pem"
#define SHARE_JAVA_TRUST_FILE "ca.p12"
#define SHARE_NOTIFY_SOCKET "notify.sock"

struct share_rules {
	const struct policy *policy; /* NULL allows everything */
	const char *state_path;	     /* the container's record */
};

enum share_flags {
	SHARE_WRITABLE = 1 << 0,
	SHARE_RECURSIVE = 1 << 1, /* with the mounts beneath it */
	SHARE_ROOT = 1 << 2,	  /* a container's root, in which no file is protected */
	SHARE_BIND = 1 << 3,	  /* mounted as it is, and not as a layer of an overlay */
};

/*
 * Refuses a resolved path that overlaps a denied path or a secret, directly or through the host's
 * binds and overlays. A writable one is also refused if the guest could write a protected file or
 * the container's state through it.
 */
int share_check_path(const struct share_rules *rules, const char *path, unsigned flags,
		     struct bh_err *err);

/* Refuses a file system whose files have no path on the host, if there is a path to hide. */
int share_check_file_system(const struct share_rules *rules, const char *type, struct bh_err *err);
