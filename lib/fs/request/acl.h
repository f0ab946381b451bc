/*
 * Enforcing the ACLs that are hidden from the guest. The guest's kernel checks every access, but on
 * all superblocks except the main one it sees no ACL and goes by the mode alone. That can allow
 * what an ACL forbids, so on those the server checks too.
 */
#pragma once

#include "fs/nodes/node.h"
#include "fs/request/request.h"

static inline bool fs_acl_is_hidden(const struct fs_node *node)
{
	return node->mount.superblock > FS_SUPERBLOCK_MAIN;
}

/* Returns -EACCES if the ACL of node, open as fd, may deny the caller these bits of access(2). */
int fs_acl_check(const struct fs_request *request, const struct fs_node *node, int fd,
		 unsigned wanted);

/*
 * Sets a directory's acl_restricts, before the guest gets its attributes. The guest may not cache
 * those of such a directory, so it asks for them whenever a path leads through it.
 */
void fs_acl_examine(struct fs_nodes *nodes, struct fs_node *node);

/* Checks search permission for that request for attributes. A stat sends the same request. */
int fs_acl_check_search(struct fs_nodes *nodes, const struct fs_request *request);

/*
 * Returns the mode to make a file with. A guest that sees no default ACL has applied the umask
 * already. If the result is what the usual mode would give, those who may read the file, and could
 * replace it anyway, get their write permission back.
 */
mode_t fs_acl_creation_mode(const struct fs_node *dir, int dir_fd, mode_t mode, mode_t mask,
			    mode_t usual);
