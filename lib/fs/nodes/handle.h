/* Regular files that the guest has open. Directories need no handle. */
#pragma once

#include "fs/core/ranges.h"
#include "fs/request/request.h"

struct fs_handle {
	uint64_t id;
	struct fs_node *node; /* holds a reference */
	struct fs_fd *fd;
	bool writable;
	bool mappable;		 /* for writing */
	uint32_t mount;		 /* the number of the one that it was opened through */
	struct fs_owner *owners; /* of the record locks taken through it */
	struct fs_ranges flock;
	uint64_t last_tester;	    /* the owner that last asked about a lock through it */
	bool tried_guard, in_lease; /* see turn.c */
	struct fs_handle *prev, *next;
};

/* Those of the guest's open flags that the host should see. */
int fs_open_flags(uint32_t flags);

/* -ENFILE if one more descriptor would leave too few for the rest of the process. */
int fs_handle_check_room(struct fs_server *server);

/* Takes fd, and adds its handle to the reply. stat is NULL for a file that was just made. */
int fs_reply_opened(struct fs_request *request, struct fs_node *node, int fd, uint32_t flags,
		    const struct statx *stat);

/* Locked. NULL unless it is a handle of that node. */
struct fs_handle *fs_handle_find(struct fs_server *server, const struct fs_node *node, uint64_t id);

/* The handle's descriptor, with a reference, or -EBADF. */
int fs_handle_fd(struct fs_request *request, const struct fs_node *node, uint64_t id,
		 struct fs_fd **out);

/* Looks for changes to open files that nothing watches. False if there is no such file. */
bool fs_handles_poll(struct fs_server *server);

void fs_handles_clear(struct fs_server *server);
