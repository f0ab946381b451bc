/*
 * Turns at a database whose users share memory: SQLite in WAL mode, and LMDB. The guest's mapping
 * is its own copy, so the guest must not use such a database together with anyone outside.
 *
 * Each user holds a shared lock on one byte of the mapped file, the guard byte. Whoever gets it
 * exclusively is the first, and rebuilds the mapping's content. During the guest's turn the server
 * holds that byte exclusively, which keeps everyone else out, and the guest's own locks on it go to
 * a spare byte, where they meet only each other. While others hold it, the guest is refused.
 *
 * A turn ends when the guest has released each handle that took part. Its mappings are then gone,
 * and their pages written back.
 */
#pragma once

#include "fs/nodes/handle.h"
#include "fs/ops/ops.h"

/* Runs set for a request to lock or unlock, or refuses that with -EAGAIN for lack of a turn. */
int fs_lease_set_lock(struct fs_request *request, fs_handler *set);

/* Runs test for F_GETLK, and adjusts its answer. */
int fs_lease_test_lock(struct fs_request *request,
		       int (*test)(struct fs_request *request, struct fuse_file_lock *out),
		       struct fuse_file_lock *out);

/* Ends the turn at a file, if there is one and the guest is done with it. */
void fs_lease_end_if_unused(struct fs_server *server, struct fs_node *node);

/* Locked. Gives a list of locks the offsets that the guest knows. */
void fs_lease_translate(const struct fs_node *node, struct fs_held_list *list);

/* Locked. Tells the user of the turn at a file, if any, which someone outside has opened. */
void fs_lease_note_external_open(struct fs_server *server, const struct fs_node *node);

/* These serve FUSE_READ and FUSE_WRITE, and leave all but a turn's file to io.c. */
fs_handler fs_op_read_leased, fs_op_write_leased;
