/*
 * A container's files as the VM process sees them: /N/root in the share, with the spec's mounts
 * nested in it, so that the host's kernel enforces what is read-only or hidden. The root file
 * system and the volumes are hostile, and may change while we work.
 */
#pragma once

#include "base/err.h"
#include "mounts/share.h"
#include "mounts/share_check.h"
#include "mounts/staging.h"
#include "protocol/agent.pb-c.h"

struct tree_mount {
	Agent__Mount *message;
	bool host_folder; /* it is a folder of the host's, whose mount point is its share_path */
	char *host_path;  /* where that folder is on the host, or NULL if it is nowhere */
	int socket_fd; /* O_PATH, if the source is a unix socket, for which the guest needs its own
			*/
};

struct tree {
	uint32_t number;
	char *root_share_path;
	struct tree_mount *mounts; /* what the agent mounts on that root */
	size_t mount_count;
	struct share_part *parts; /* the root, and the folders that tmpcopyup copies from */
	size_t part_count;
	int namespace_fd; /* a mount namespace with this tree as its root, for stand-ins */
};

/* Where the paths of a spec have their meaning. */
struct tree_origin {
	const char *bundle;	       /* relative ones start here */
	const struct staging *staging; /* NULL for our own mount namespace */
};

/*
 * Builds a tree, which the VM cannot see until its parts are published. If the spec's root has no
 * path, the guest has a root of its own, and the tree's is an empty, read-only folder that only
 * holds the mounts.
 */
int tree_build(struct vm *vm, uint32_t number, const Oci__Spec *spec,
	       const struct tree_origin *origin, const struct share_rules *rules, struct tree **out,
	       struct bh_err *err);

/* Returns a spec with no root and no mount yet, for a tree that is no container's. */
Oci__Spec *tree_new_bare_spec(void);

/*
 * Removes a tree from the share, and returns whether it did. A VM that is about to end can skip
 * this.
 */
bool tree_withdraw(const struct tree *tree, struct vm *vm);

void tree_free(struct tree *tree);
BH_DEFINE_AUTO(struct tree *, tree_free)
