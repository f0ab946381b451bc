/*
 * Watching the host's files, and putting their changes into the feed. fanotify, unlike inotify,
 * says which changes were the server's own, and needs no privilege for this from Linux 5.13 on.
 * Where it fails, inotify.c takes over.
 */
#pragma once

#include "fs/nodes/notice.h"
#include "fs/watch/inotify.h"

/* The server's lock guards it. fanotify_fd and mask are constant while the share is mounted. */
struct fs_watches {
	struct fs_core *core;
	struct fs_nodes *nodes;
	struct fs_feed *feed;
	struct fs_notices *notices;
	const struct fs_upcalls *upcalls;

	int fanotify_fd;
	uint64_t mask; /* the events that a directory is marked for */
	struct fs_table table;
	unsigned marks;
	atomic_uint epoch; /* counts the times that all marks were removed */

	struct fs_inotify inotify;
	/* This says whether a process in the guest uses inotify, which is asked only if needed. */
	enum {
		FS_WATCHERS_IRRELEVANT,
		FS_WATCHERS_NONE_YET,
		FS_WATCHERS_FOUND
	} watchers;
};

void fs_watches_init(struct fs_watches *watches, struct fs_feed *feed, struct fs_notices *notices,
		     const struct fs_upcalls *upcalls);
void fs_watches_destroy(struct fs_watches *watches);

/* Does the work of fs_new_watch_group. */
int fs_watch_new_group(void);

/* Starts watching the share's root. Without fanotify, it leaves fanotify_fd at -1. */
void fs_watches_start(struct fs_watches *watches);

/* Starts to report changes to a node, and for a directory, to its names and files. */
bool fs_watch_attach(struct fs_watches *watches, struct fs_node *node, int fd);

/* Starts or stops the upcall opened_externally for a file. */
void fs_watch_opens(struct fs_watches *watches, int fd, bool wanted);

/* The rest are Locked. */

/* Stops all watching, once every node but the root has been freed. */
void fs_watches_clear(struct fs_watches *watches);

/* Tells whether fs_watch_attach is worth a try. */
bool fs_watch_has_room(const struct fs_watches *watches, const struct fs_node *node);

void fs_watch_detach(struct fs_watches *watches, struct fs_node *node);

/* Tells whether every change to a node is reported at once, so that the guest may cache it long. */
bool fs_watch_is_complete(const struct fs_node *node);

/* Asks the agent for watchers, if one may need inotify. Returns true if it must be called again. */
bool fs_watch_seek_watchers(struct fs_watches *watches);

/* Starts the watches that were put off, and reports that their events so far were missed. */
void fs_watch_note_watchers(struct fs_watches *watches);

/* Keeps a change by the guest from coming back as the host's. "" names the node itself. */
void fs_watch_note_own(struct fs_watches *watches, const struct fs_node *node, const char *name,
		       unsigned kind, unsigned flags);

/* Returns the first of the nodes that are one directory in different mounts. Follow next_alias. */
struct fs_node *fs_watch_first_alias(const struct fs_node *dir);

/* Tells whether the guest sees a directory through more than one mount. */
static inline bool fs_watch_is_shared(const struct fs_node *dir)
{
	return dir->watch && fs_watch_first_alias(dir)->next_alias;
}

enum fs_events {
	FS_EVENTS_NONE,
	FS_EVENTS_OWN, /* the guest caused all of them */
	FS_EVENTS_HOST,
};

/* Queues what the host has changed so far, and says whose events it read. */
enum fs_events fs_watch_collect(struct fs_watches *watches);

/* Queues the events that inotify.c still holds, although some may be the guest's own. */
void fs_watch_flush(struct fs_watches *watches);

/* Collects the host's changes, and tells whether the guest's copy of a file must wait for them. */
bool fs_watch_must_catch_up(struct fs_watches *watches, struct fs_node *node);
