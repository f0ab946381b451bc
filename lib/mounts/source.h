/* Opens the source of a mount in the spec, as a detached mount. Paths here are the caller's. */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
#include "mounts/share_check.h"
#include "oci/mount.h"

enum source_kind {
	SOURCE_HOST,	   /* a bind, or a file system that only the host can mount */
	SOURCE_GUEST_PATH, /* a bind from /proc, /sys or /dev, which means the guest's own */
	SOURCE_SOCKET,	   /* a bind of a unix socket, which needs a relay */
	SOURCE_REMOUNT,	   /* nothing: it changes the options of an earlier mount */
	SOURCE_GUEST,	   /* a file system of the guest's kernel, such as proc or tmpfs */
};

struct source {
	enum source_kind kind;
	mode_t type;		   /* of the mount point that it needs: S_IFDIR or S_IFREG */
	int mount_fd;		   /* for SOURCE_HOST, read-only if the spec says so */
	int socket_fd;		   /* for SOURCE_SOCKET, O_PATH */
	char *guest_path;	   /* for SOURCE_GUEST_PATH */
	char *host_path;	   /* where a bind's files or an overlay's changes are, or NULL */
	unsigned long host_flags;  /* for SOURCE_HOST: those of flags.h that mount_fd has */
	unsigned long asked_flags; /* and those that the spec asks for */
	bool copy_up;
	bool read_only, writable; /* for SOURCE_REMOUNT: what it asks for */
};

#define SOURCE_NONE ((struct source){ .type = S_IFDIR, .mount_fd = -1, .socket_fd = -1 })

/*
 * These two open the source of a mount and of the root. Relative paths start at the working
 * directory. *out needs source_close even after a failure.
 */
int source_open(const Oci__Mount *mount, const struct share_rules *rules, struct source *out,
		struct bh_err *err);
int source_open_root(const Oci__Spec *spec, const struct share_rules *rules, struct source *out,
		     struct bh_err *err);
void source_close(struct source *source);

/* These two return the descriptor of a detached mount, with nodev set. */
int source_clone(int dir_fd, const char *path, bool recursive, uint64_t attributes,
		 struct bh_err *err);
int source_empty_tmpfs(mode_t mode, struct bh_err *err);

int source_attach(int mount_fd, int dir_fd, const char *path, struct bh_err *err);

/* Sets nodev on a mount and on all beneath it. */
int source_forbid_devices(int mount_fd, struct bh_err *err);
