/* The queue of changes that the guest has yet to learn of. See feed.h. */
#pragma once

#include "fs/ops/attr.h"
#include "protocol/fs_feed.h"

/* Kinds that never leave the server. */
enum {
	FS_CHANGE_BARRIER = 100, /* a request waits for all that is before it */
	FS_CHANGE_SWEEP, /* stands for a refresh of each node, or of each with brief attributes */
};

/* A flag for a creation or a removal that is acted out only if the host's directory bears it out.
 */
#define FS_CHANGE_IF_TRUE (1U << 16)

struct fs_change {
	unsigned kind;
	unsigned flags;
	struct fs_change_name {
		struct fs_node *dir; /* holds a reference */
		char *name;
	} at, to;
	int64_t queued_ms; /* 0 unless it tells of one change to the host's files */
	bool late;	   /* the guest's caches are past it */
	bool replayed;	   /* the agent's call has reached us, and so raises its event */

	struct fs_parked *parked; /* of a barrier */
	int result;		  /* of a barrier */
	uint32_t pid;		  /* of a mount */
	uint32_t cursor;	  /* of a sweep */
	int64_t since_ms;	  /* of a sweep: BH_FOREVER for every node */
	struct fs_change *prev, *next;
};

static inline bool fs_change_alters_name(const struct fs_change *change)
{
	return change->kind == FS_FEED_CREATE || change->kind == FS_FEED_REMOVE ||
	       change->kind == FS_FEED_MOVE;
}

/* Locked. to_dir and to are only for a move. */
void fs_changes_add_full(struct fs_server *server, unsigned kind, unsigned flags,
			 struct fs_node *dir, const char *name, struct fs_node *to_dir,
			 const char *to);

static inline void fs_changes_add(struct fs_server *server, unsigned kind, struct fs_node *dir,
				  const char *name)
{
	fs_changes_add_full(server, kind, 0, dir, name, NULL, NULL);
}

/* Locked. A write, under each name that the guest knows the file by. */
void fs_changes_add_file(struct fs_server *server, struct fs_node *node, unsigned flags);

/* Locked. Queues a message that names no file, and is never dropped. */
void fs_changes_add_control(struct fs_server *server, unsigned kind);

/* Locked. Queues a refresh of each node that got brief attributes since a time, or of all. */
void fs_changes_add_sweep(struct fs_server *server, int64_t since_ms);

/* Locked. Changes were missed: the guest must drop its caches, and its watchers must be told. */
void fs_changes_lost(struct fs_server *server);

/* Locked. Hands the next change to the agent, if it waits for one. */
void fs_changes_deliver(struct fs_server *server);

/*
 * These two record what the guest itself has changed. Where it sees the directory through other
 * mounts too, the change is news there. to is only for a move.
 */
void fs_propagate_name(struct fs_server *server, unsigned kind, bool is_dir,
		       const struct fs_place *at, const struct fs_place *to);
void fs_propagate_write(struct fs_server *server, struct fs_node *node, unsigned flags);

/* Locked. Whether the guest has yet to learn that the host removed a name. */
bool fs_changes_will_remove(struct fs_server *server, const struct fs_node *dir, const char *name);

/* Locked. Whether the agent is busy with FS_FEED_WAITERS. */
bool fs_changes_is_inspecting_waiters(const struct fs_server *server);

/* Locked. Whether the guest must catch up before it may trust its copy of a file. */
bool fs_watch_must_catch_up(struct fs_server *server, struct fs_node *node);

/* Locked. Ends a request with success once the guest has caught up. */
void fs_changes_finish_after(struct fs_server *server, struct fs_parked *parked);

/* Locked. Has the agent cover a stub for a thread, and then ends its request with ESTALE. */
void fs_changes_mount(struct fs_server *server, const struct fs_name *stub, uint32_t pid,
		      struct fs_parked *parked);

/* Locked. */
void fs_changes_clear(struct fs_server *server);
