/*
 * Watching with inotify, where fanotify cannot. inotify does not say who made a change. So its
 * events are held until each request that may have caused them has ended, and a request that
 * changes something withdraws its own. Those that remain are the host's.
 */
#pragma once

#include "fs/ops/state.h"

/* Watches a descriptor's file, and returns the watch's number or -errno. */
int fs_inotify_add(struct fs_server *server, int fd);

/* The rest are Locked. */

bool fs_inotify_has_room(const struct fs_server *server);

/* These count the watches that nodes use. The second also removes the watch. */
void fs_inotify_hold(struct fs_server *server);
void fs_inotify_release(struct fs_server *server, int wd);

/* Returns the descriptor to poll, or -1 while nothing is watched this way. */
int fs_inotify_fd(const struct fs_server *server);

/* Drops the held events of these kinds for a name, or with "" for the watched file itself. */
void fs_inotify_discard(struct fs_server *server, int wd, const char *name, uint32_t mask);

/* Reports the events that are the host's, or with hurry all of them. True if any is still held. */
bool fs_inotify_collect(struct fs_server *server, bool flush);

void fs_inotify_close(struct fs_server *server);

/* These enclose each request. */
static inline unsigned fs_inotify_request_begins(struct fs_server *server)
{
	server->requests_in_phase[server->phase]++;
	return server->phase;
}

static inline void fs_inotify_request_ends(struct fs_server *server, unsigned phase)
{
	server->requests_in_phase[phase]--;
}
