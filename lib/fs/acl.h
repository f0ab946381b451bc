/*
 * The guest's kernel judges every access, but on all superblocks except the main one it sees no ACL
 * and goes by the mode alone. That can allow what an ACL forbids, so there the server looks too.
 */
#pragma once

#include "fs/request.h"

/* -EACCES if an ACL of node, which fd is, may deny the caller the wanted bits of R_OK and W_OK. */
int fs_acl_check(const struct fs_request *request, const struct fs_node *node, int fd,
		 unsigned wanted);
