/*
 * A visit uses a sandbox that has a workspace, and keeps it running. The first visit starts the
 * sandbox, and it stops when the last has left or was killed. A sandbox without a name has one
 * visit, and is removed after it.
 */
#pragma once

#include "named/named.h"

struct named_visit {
	bool first; /* it starts the sandbox */
	bool last;  /* the sandbox has stopped with it */
	struct named_link link;
	Sandbox__V1__Config config; /* the first visit may set fields that count for this start */
	Root__Journal *journal;	    /* and this, which is freed with the visit */

	/* The rest is private. */
	struct store_entry *entry; /* locked, except while a sandbox with a name is visited */
	bool created;
	int lease_fd;
};
#define NAMED_VISIT_NONE       \
	((struct named_visit){ \
		.link = NAMED_LINK_NONE, .config = SANDBOX__V1__CONFIG__INIT, .lease_fd = -1 })

/*
 * Finds or makes the sandbox, and keeps others from starting or stopping it. config's name and
 * image may be NULL. If the sandbox runs, this joins it, or fails if config asks for another one.
 */
int named_visit_begin(const struct named_host *host, const struct named_config *config,
		      struct named_visit *out, struct bh_err *err);

/* Fills in the link. The first visit starts the sandbox, as described by this in place of before.
 */
int named_visit_enter(struct named_visit *visit, const Store__Sandbox *sandbox, struct bh_err *err);

/*
 * If this was the last visit, waits for the sandbox to stop, and nobody can start it again until
 * named_visit_close. Once hurry_fd is readable, the guest gets no more time to send what it has.
 */
int named_visit_leave(struct named_visit *visit, int hurry_fd, struct bh_err *err);

/* Suits bh_auto. */
void named_visit_close(struct named_visit *visit);

/* For start.c: asks the supervisor in dir_fd to keep running for this visit. */
int named_visit_announce(struct named_visit *visit, int dir_fd, struct bh_err *err);

/* In start.c: is named_start_locked, and announces the visit, if there is one. */
int named_start_visited(const struct named_host *host, struct store_entry *sandbox,
			struct named_visit *visit, struct bh_err *err);
