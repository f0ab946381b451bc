/*
 * Watching the host's side. fanotify, unlike inotify, says which changes were our own. It needs no
 * privilege for this from Linux 5.13 on. Where it fails, inotify.c takes over.
 */
#pragma once

#include "fs/nodes/node.h"

/* Without fanotify, it leaves fanotify_fd at -1. */
void fs_watch_open(struct fs_server *server);
void fs_watch_close(struct fs_server *server);

/* Locked. Whether fs_watch_attach is worth a try. */
bool fs_watch_has_room(const struct fs_server *server, const struct fs_node *node);

/* Reports changes to a node from now on, and for a directory, to its names and files. */
bool fs_watch_attach(struct fs_server *server, struct fs_node *node, int fd);

/* Starts or stops telling turn.c of others who open a file. */
void fs_watch_opens(struct fs_server *server, int fd, bool wanted);

/* The rest are Locked. */

void fs_watch_detach(struct fs_server *server, struct fs_node *node);

/* Tells whether every change to a node is reported at once, so that the guest may cache it long. */
bool fs_watch_is_complete(const struct fs_node *node);

/* Has the agent look for watchers, if one may need inotify.c. True if it is to be called again. */
bool fs_watch_seek_watchers(struct fs_server *server);

/* Starts the watches that were put off, and reports that their events so far were missed. */
void fs_watch_note_watchers(struct fs_server *server);

/* Keeps a change by the guest from coming back as the host's. "" names the node itself. */
void fs_watch_note_own(struct fs_server *server, const struct fs_node *node, const char *name,
		       unsigned kind, unsigned flags);

/* Queues one of inotify's events. to_wd and to are -1 and NULL, but for both halves of a rename. */
void fs_watch_report(struct fs_server *server, uint32_t mask, int wd, const char *name, int to_wd,
		     const char *to);

/* The first of the nodes that are this directory, through different mounts. Follow next_alias. */
struct fs_node *fs_watch_first_alias(const struct fs_node *dir);

static inline bool fs_watch_is_shared(const struct fs_node *dir)
{
	return dir->watch && fs_watch_first_alias(dir)->next_alias;
}

enum fs_events {
	FS_EVENTS_NONE,
	FS_EVENTS_OWN, /* only of what the guest did */
	FS_EVENTS_HOST,
};

/* Queues all that the host has changed so far. */
enum fs_events fs_watch_collect(struct fs_server *server);
