/*
 * The guest's kernel judges every access, but on all superblocks except the main one it sees no ACL
 * and goes by the mode alone. That can allow what an ACL forbids, so there the server looks too.
 */
#pragma once

#include "fs/nodes/node.h"
#include "fs/request/request.h"

static inline bool fs_acl_is_hidden(const struct fs_node *node)
{
	return node->mount.superblock > FS_SUPERBLOCK_MAIN;
}

/* -EACCES if an ACL of node, which fd is, may deny the caller the wanted bits of access(2). */
int fs_acl_check(const struct fs_request *request, const struct fs_node *node, int fd,
		 unsigned wanted);

/*
 * Works out whether a directory is guarded, before the guest gets its attributes. The guest may not
 * cache those of a guarded one, so it asks for them whenever a path leads through it.
 */
void fs_acl_examine(struct fs_server *server, struct fs_node *node);

/* Judges such a request for attributes. The guest sends the same one for a stat. */
int fs_acl_check_search(const struct fs_request *request);

/*
 * The mode to make a file with. A guest that sees no default ACL has applied the umask already. If
 * what is left is what the usual mode leaves, those who may read the file, and could replace it
 * anyway, get their write permission back.
 */
mode_t fs_acl_creation_mode(const struct fs_node *dir, int dir_fd, mode_t mode, mode_t mask,
			    mode_t usual);
