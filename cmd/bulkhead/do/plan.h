/* What `bulkhead do` makes of its options: a policy, a root file system and a spec. */
#pragma once

#include "access.h"

struct do_args {
	struct access_args access;
	const char *rootfs, *workspace;
};

/* root.c */

/* Gives us a mount namespace, and without privilege a user namespace in which we are root. */
int do_unshare(struct bh_err *err);

/*
 * Mounts at dir a root whose changes vanish with us: empty, or with image beneath it. *image_path
 * then says where image led, and the caller frees it.
 */
int do_mount_root(const char *dir, const char *image, uint32_t memory_mib, char **image_path,
		  struct bh_err *err);

/* Where it put that root. The caller frees it. */
char *do_root_path(const char *dir);

/* Gives an empty root its folders, its links into /usr, and the files of /etc that are its own. */
int do_furnish_root(const char *dir, uid_t uid, gid_t gid, struct bh_err *err);

/* Gives either kind of root the sandbox's resolv.conf and hosts. */
int do_write_names(const char *dir, struct bh_err *err);

/* bundle.c */

/* Where the host keeps its programs. NULL ends the list. */
extern const char *const do_program_dirs[];

/* The workspace's real path. The caller frees it. */
int do_workspace(const struct do_args *args, char **out, struct bh_err *err);

#define DO_HOME "/home/sandbox"
#define DO_HOSTNAME "sandbox"

struct do_plan {
	const struct do_args *args;
	char **command;
	const char *workspace;
	const char *dir; /* as given to do_mount_root */
	uid_t uid;
	gid_t gid;
};

int do_spec(const struct do_plan *plan, Oci__Spec **out, struct bh_err *err);
