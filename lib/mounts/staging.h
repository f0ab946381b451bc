/*
 * The mount namespace in which a container's create hooks run. It is a copy of ours, as under runc
 * before the pivot. What the hooks mount in the root there becomes a bind in the container.
 */
#pragma once

#include "base/mountinfo.h"
#include "oci/oci.pb-c.h"

struct staging {
	int namespace_fd;
	struct bh_mounts at_first;
	struct bh_mounts now; /* as staging_find_mounts saw them */
	size_t *added;	      /* the indices in that of those that the hooks have made */
	size_t added_count;
	char *root;
};
#define STAGING_NONE ((struct staging){ .namespace_fd = -1 })

/* root is the absolute path of the container's. *out needs staging_close even after a failure. */
int staging_open(const char *root, struct staging *out, struct bh_err *err);

/* Notes what has been mounted in the root since. */
int staging_find_mounts(struct staging *staging, struct bh_err *err);

/* Adds a bind for each of those. Their sources have a meaning only in this namespace. */
void staging_add_binds(const struct staging *staging, Oci__Spec *spec);

/* Suits bh_auto. */
void staging_close(struct staging *staging);
