/* One entry in the feed's queue. */
#pragma once

#include "fs/request/request.h"
#include "protocol/fs_feed.h"

/* These kinds of entry never leave the server. */
enum {
	FS_CHANGE_BARRIER = 100, /* a request waits until all before it has been replayed */
	FS_CHANGE_SWEEP,	 /* stands for a refresh of many nodes, made as it is reached */
};

/* A creation or a removal with this flag is replayed only if the host's directory agrees. */
#define FS_CHANGE_IF_TRUE (1U << 16)

struct fs_change_name {
	struct fs_node *dir; /* holds a reference */
	char *name;
};

struct fs_change {
	unsigned kind;
	unsigned flags;
	struct fs_change_name at, to;
	int64_t queued_ms; /* is 0 for an entry that must not be skipped */
	bool late;	   /* the guest's caches no longer need it, and only its event matters */
	bool replayed;	   /* the agent's call has reached the server, and so raises its event */

	struct fs_parked *parked; /* a barrier's request */
	int result;		  /* a barrier's answer */
	uint32_t pid;		  /* the thread that needs a mount */
	uint32_t cursor;	  /* a sweep's position among the nodes */
	int64_t since_ms;	  /* a sweep's argument: see fs_feed_add_sweep */
	struct fs_change *prev, *next;
};

static inline bool fs_change_alters_name(const struct fs_change *change)
{
	return change->kind == FS_FEED_CREATE || change->kind == FS_FEED_REMOVE ||
	       change->kind == FS_FEED_MOVE;
}
