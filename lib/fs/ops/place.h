/* Opening the names and nodes that a request refers to. Each function returns 0 or -errno. */
#pragma once

#include "fs/hold/folder.h"
#include "fs/ops/state.h"

/* A name in a directory that is open, as the *at system calls take one. */
struct fs_place {
	struct fs_node *dir;
	struct fs_fd *fd;
	const char *name;
	struct fs_folder folder; /* is open only for a change */
};

static inline void fs_place_close(struct fs_place *place)
{
	fs_folder_close(&place->folder);
	fs_fd_put(place->fd);
}

/* Finds the second node that a request names, and stores it in the request's other. */
int fs_request_other(struct fs_server *server, struct fs_request *request, uint64_t id);

/* Takes the request's next argument as a name in dir. */
int fs_place_open(struct fs_server *server, struct fs_request *request, struct fs_node *dir,
		  struct fs_place *out);

/* Opens the folder of a place whose change has passed the checks of protect/. */
int fs_place_lock(struct fs_server *server, struct fs_place *place);

/*
 * These two open a name or a node in order to change it, and refuse one that is protected. The
 * second opens a copy of a file whose changes are held. Every change by the guest starts at one of
 * them, except a rename. A handle can write only if it was opened through them.
 */
int fs_place_open_to_change(struct fs_server *server, struct fs_request *request,
			    struct fs_node *dir, mode_t type, struct fs_place *out);
int fs_open_to_change(struct fs_server *server, struct fs_request *request, struct fs_fd **out);
