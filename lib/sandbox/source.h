/* What a mount in the spec takes from the host, as a detached mount. Paths here are the caller's.
 */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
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
	mode_t type;	  /* of the mount point that it needs: S_IFDIR or S_IFREG */
	int mount_fd;	  /* for SOURCE_HOST, with nodev set, and read-only if the spec says so */
	int socket_fd;	  /* for SOURCE_SOCKET, O_PATH */
	char *guest_path; /* for SOURCE_GUEST_PATH */
	bool copy_up;
	bool read_only, writable; /* for SOURCE_REMOUNT: what it asks for */
};

#define SOURCE_NONE ((struct source){ .type = S_IFDIR, .mount_fd = -1, .socket_fd = -1 })

/* Relative paths start at the working directory. *out needs source_close even after a failure. */
int source_open(const Oci__Mount *mount, struct source *out, struct bh_err *err);
int source_open_root(const Oci__Spec *spec, struct source *out, struct bh_err *err);
void source_close(struct source *source);

/* These two return the descriptor of a detached mount. */
int source_clone(int dir_fd, const char *path, bool recursive, uint64_t attributes,
		 struct bh_err *err);
int source_empty_tmpfs(mode_t mode, struct bh_err *err);

int source_attach(int mount_fd, int dir_fd, const char *path, struct bh_err *err);

/* Whether a type of file system is a kernel's interface, so that the host's is never shared. */
bool source_is_kernel_interface(const char *type);
