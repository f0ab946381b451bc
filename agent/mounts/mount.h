/* One of a container's mounts, from its source to its place in the container's tree. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

struct mount {
	const Agent__Mount *request;
	bool gathered;
	int fd;		   /* the mount, once it is made */
	int copy_fd;	   /* for tmpcopyup, or -1 */
	bool seal_pending; /* it becomes read-only once all that lies in it is made */
};

#define MOUNT_OF(mount_request) \
	((struct mount){ .request = (mount_request), .fd = -1, .copy_fd = -1 })

/* Returns a detached bind mount of a path in the share. */
int mount_clone_shared(const char *share_path, struct bh_err *err);

/* Returns a detached mount of a new file system. */
int mount_create(const Oci__Mount *spec, struct bh_err *err);

/* Opens a mount's source early, as the guest's root, for a container with a user namespace. */
int mount_gather(struct mount *mount, struct bh_err *err);

/* Attaches the mount beneath root_fd. Call it in the container's namespaces. */
int mount_attach(struct mount *mount, int root_fd, struct bh_err *err);

/* Makes a tmpfs read-only, if its options ask for that, now that the mounts in it are made. */
int mount_seal(const struct mount *mount, struct bh_err *err);
void mount_close(struct mount *mount);

bool mount_is_bind(const Oci__Mount *spec);
