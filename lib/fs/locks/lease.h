/*
 * Leases on databases whose users share memory: SQLite in WAL mode, and LMDB. The guest's mapping
 * is its own copy, so the guest may use such a database only while nobody outside does.
 *
 * Each user holds a shared lock on one byte of the mapped file, the guard byte. A user that gets it
 * exclusively is the first, and rebuilds the mapping's content. While the guest has the lease, the
 * server holds that byte exclusively, which keeps everyone else out. The guest's own locks on it go
 * to a spare byte, where they meet only each other. While others hold it, the guest is refused.
 *
 * A lease ends when the guest has released each handle that took part. The guest's mappings are
 * then gone, and their pages written back. These are not the kernel's F_SETLEASE leases.
 */
#pragma once

#include "fs/locks/state.h"

/*
 * An LMDB user that finds the guard byte taken waits for it, and then trusts the lock file. If the
 * VM was killed, that file is out of date, and using it would undo commits. So during a lease the
 * host's copy starts with the second number, and LMDB rejects it until a first user rebuilds it.
 */
#define LMDB_MAGIC UINT32_C(0xbeefc0de)
#define LMDB_MAGIC_LEASED UINT32_C(0xbeefc0df)

typedef int fs_lock_set_fn(struct fs_locks *locks, struct fs_request *request);
typedef int fs_lock_test_fn(struct fs_locks *locks, struct fs_request *request,
			    struct fuse_file_lock *out);

/* Runs set for a request to lock or unlock. Returns -EAGAIN if it needs a lease and gets none. */
int fs_lease_set_lock(struct fs_locks *locks, struct fs_request *request, fs_lock_set_fn *set);

/* Runs test for F_GETLK, and adjusts its answer for the guard byte. */
int fs_lease_test_lock(struct fs_locks *locks, struct fs_request *request, fs_lock_test_fn *test,
		       struct fuse_file_lock *out);

/* Ends the lease on a file, if there is one and the guest is done with it. */
void fs_lease_end_if_unused(struct fs_locks *locks, struct fs_node *node);

/* Locked. Turns the spare byte in a list of locks back into the guard byte. */
void fs_lease_translate(const struct fs_node *node, struct fs_held_list *list);

/* Locked. Warns the user if a file that a process outside has opened is leased. */
void fs_lease_note_external_open(struct fs_locks *locks, const struct fs_node *node);

/* These two need leases_lock. */

/* Tells whether a file is a leased lock file of LMDB, whose magic number the host must not see. */
bool fs_lease_hides_magic(const struct fs_node *node);

/* Records that a write to such a file failed, so that it stays invalid when the lease ends. */
void fs_lease_note_failed_write(struct fs_node *node);
