/*
 * Pausing, snapshotting and forking named sandboxes. A record that has memory means that no guest
 * has run on the disk since that was saved: the supervisor writes it into the record before it ends
 * the guest, and takes it out before it lets a restored one run.
 */
#pragma once

#include "named/named.h"

/* Saves a running sandbox, and ends its processes on the host. One that is paused stays so. */
int named_pause(const struct named_host *host, const char *name, struct bh_err *err);

/* Continues a paused sandbox. One that runs stays so. One that is refused stays paused. */
int named_resume(const struct named_host *host, const char *name, struct bh_err *err);

/* Does so for a caller that has the exclusive lock, and leaves a stopped sandbox alone. */
int named_resume_locked(const struct named_host *host, struct store_entry *sandbox,
			struct bh_err *err);

/* Adds advice on doing without the memory to an error, unless that may pass by itself. */
void named_advise(struct bh_err *err, const char *advice);

/*
 * Makes an image of a sandbox, which stays in the state that it is in. The image has memory unless
 * the sandbox is stopped or disk_only is set.
 */
int named_snapshot(const struct named_host *host, const char *name, const char *image,
		   bool disk_only, struct bh_err *err);

/*
 * Makes and starts copies of a sandbox, with its rules and labels but not its published ports. A
 * failure leaves the copies that had started before it.
 */
int named_fork(const struct named_host *host, const char *name, char *const *children, size_t count,
	       bool disk_only, struct bh_err *err);

/* The first half of each of those two: it fills in drafts, which the caller commits. */
int named_fill_snapshot(const struct named_host *host, const char *name, struct store_entry *draft,
			bool disk_only, struct bh_err *err);
int named_fill_forks(const struct named_host *host, const char *name,
		     struct store_entry *const *drafts, size_t count, bool disk_only,
		     struct bh_err *err);
