/*
 * The guest's owners of record locks: its processes, and its open files for F_OFD_SETLK. Each has a
 * descriptor of its own on the host, whose kernel decides between them as between any others.
 */
#pragma once

#include <fcntl.h>

#include "fs/locks/state.h"

struct fs_owner {
	uint64_t id;
	uint32_t pid;
	struct fs_fd *fd;
	bool writable; /* fd is open for writing, as a write lock needs */
	struct fs_ranges ranges;
	struct fs_owner *next;
};

/* Locked. Returns an owner by its id, or NULL if it has no descriptor for the file. */
struct fs_owner *fs_owner_find(const struct fs_node *node, uint64_t id);

/* Locked. Adds the owner that a request names to a handle. It takes the reference to fd. */
struct fs_owner *fs_owner_add(struct fs_locks *locks, struct fs_handle *handle,
			      const struct fuse_lk_in *in, struct fs_fd *fd);

/*
 * Finds the descriptor that holds, or would hold, a request's lock. An owner that has none gets one
 * if make is set, and otherwise uses the handle's.
 */
int fs_owner_open(struct fs_locks *locks, struct fs_request *request, bool make,
		  struct fs_fd **out);

/* Opens a handle's file again, to take locks on. Returns a descriptor or -errno. */
int fs_reopen_for_locks(int handle_fd);

/* Gives the owner of a request for a write lock a descriptor that can take one. */
void fs_owner_promote(struct fs_locks *locks, struct fs_request *request);

/* Locked. Records a lock or an unlock that the host has granted. */
void fs_owner_note_granted(struct fs_locks *locks, const struct fs_node *node,
			   const struct fuse_lk_in *in);

/* Returns the pid of the guest's owner that holds a lock, or 0 if none of them does. */
uint32_t fs_owner_holding(struct fs_locks *locks, struct fs_request *request,
			  const struct flock *lock, const struct fs_fd *asker);

/* Drops an owner's locks on a file. Returns false if it had none. */
bool fs_owner_drop(struct fs_locks *locks, struct fs_node *node, uint64_t id);

/* Drops the owners of a handle, after fs_handle_remove. */
void fs_owners_drop(struct fs_locks *locks, struct fs_handle *handle);

/* Takes or releases an flock or a record lock on the host. Returns 0 or -errno. */
int fs_host_lock(int fd, const struct fuse_lk_in *in, bool wait);

struct flock fs_host_range(const struct fuse_file_lock *lock);

static inline bool fs_is_flock(const struct fuse_lk_in *in)
{
	return in->lk_flags & FUSE_LK_FLOCK;
}
