/*
 * Protected files: what the guest may not change although its mount is writable. Judgement goes by
 * the path that the host's kernel gives for a descriptor, never by the nodes' names, which the
 * guest can bend. Each check returns 0, or reports the path and returns -EPERM.
 */
#pragma once

#include "fs/request/request.h"

/* Making or removing a name, for a file of a type. */
int fs_protect_check_name(struct fs_request *request, int dir_fd, const char *name, mode_t type);

int fs_protect_check_move(struct fs_request *request, int from_fd, const char *from_name, int to_fd,
			  const char *to_name);

/* After those two, no other request changes a name in the same folders until this, or a refusal. */
void fs_protect_end(struct fs_request *request);

/* A change to a file's content or attributes, or a new link to it. */
int fs_protect_check_file(struct fs_request *request, int fd);

void fs_protect_clear(struct fs_server *server);
