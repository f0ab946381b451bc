/* The handler of each FUSE opcode. See request.h for what they get and return. */
#pragma once

#include "fs/request/request.h"

typedef int fs_handler(struct fs_request *request);

/* lookup.c */
fs_handler fs_op_lookup, fs_op_forget, fs_op_batch_forget;
/* Locked. Learns of each request's result. */
void fs_note_retry(const struct fs_request *request, int result);

/* attr.c */
fs_handler fs_op_getattr, fs_op_setattr, fs_op_readlink, fs_op_statfs;

/* namespace.c */
fs_handler fs_op_mknod, fs_op_mkdir, fs_op_symlink, fs_op_link, fs_op_create, fs_op_tmpfile;
fs_handler fs_op_unlink, fs_op_rmdir, fs_op_rename, fs_op_rename2;

/* handle.c */
fs_handler fs_op_open, fs_op_flush, fs_op_release;

/* io.c */
fs_handler fs_op_read, fs_op_write, fs_op_fallocate, fs_op_lseek, fs_op_copy_file_range;
fs_handler fs_op_fsync, fs_op_fsyncdir, fs_op_syncfs;

/* listing.c */
fs_handler fs_op_readdir;
void fs_listings_clear(struct fs_server *server);

/* xattr.c */
fs_handler fs_op_getxattr, fs_op_listxattr, fs_op_setxattr, fs_op_removexattr;

/* lock.c */
fs_handler fs_op_getlk, fs_op_setlk;

/* changes.c */
fs_handler fs_op_ioctl;

/* replay.c: what stands in for a handler while the agent acts out a change, or NULL. */
fs_handler *fs_replay_handler(const struct fs_request *request);
