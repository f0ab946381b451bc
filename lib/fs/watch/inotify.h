/*
 * Watching with inotify, where fanotify cannot. inotify does not say who made a change. So its
 * events are held until each request that may have caused them has ended, and a request that
 * changes something discards its own. The events that remain are the host's.
 */
#pragma once

#include "fs/feed/feed.h"

/* The server's lock guards it. */
struct fs_inotify {
	struct fs_core *core;
	struct fs_feed *feed;
	int fd; /* is -1 until something is watched this way */
	unsigned watch_count;
	struct fs_held_event *held;
	unsigned held_count;

	/*
	 * Requests are counted in two alternating phases. The first old_count events were read
	 * before the phase changed, at phase_ms, and are reported when the old phase has drained.
	 */
	unsigned phase, requests_in_phase[2];
	unsigned old_count;
	int64_t phase_ms;
};

void fs_inotify_init(struct fs_inotify *inotify, struct fs_feed *feed);

/* Watches a descriptor's file, and returns the watch's number or -errno. */
int fs_inotify_add(struct fs_inotify *inotify, int fd);

/* The rest are Locked. */

/* Closes the instance, and drops the events that are held. */
void fs_inotify_clear(struct fs_inotify *inotify);

bool fs_inotify_has_room(const struct fs_inotify *inotify);

/* These two count the watches that nodes use. The second also removes the watch. */
void fs_inotify_hold(struct fs_inotify *inotify);
void fs_inotify_release(struct fs_inotify *inotify, int wd);

/* Drops the held events of these kinds for a name, or with "" for the watched file itself. */
void fs_inotify_discard(struct fs_inotify *inotify, int wd, const char *name, uint32_t mask);

/* Receives an event. to_wd and to are -1 and NULL, unless it joins the two halves of a rename. */
typedef void fs_inotify_visit_fn(void *context, uint32_t mask, int wd, const char *name, int to_wd,
				 const char *to);

/* Visits the events that are the host's, or with flush all. Returns true if any is still held. */
bool fs_inotify_collect(struct fs_inotify *inotify, bool flush, fs_inotify_visit_fn *visit,
			void *context);

/* These two enclose each request. */
static inline unsigned fs_inotify_request_begins(struct fs_inotify *inotify)
{
	inotify->requests_in_phase[inotify->phase]++;
	return inotify->phase;
}

static inline void fs_inotify_request_ends(struct fs_inotify *inotify, unsigned phase)
{
	inotify->requests_in_phase[phase]--;
}
