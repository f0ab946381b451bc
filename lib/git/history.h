/*
 * Tells the versions of a file that the user's repository has from those that a sandbox committed.
 * A commit that a sandbox left is in the repository before the next run, but is no safer for that.
 */
#pragma once

#include "git/ledger.pb-c.h"
#include "git/objects.h"

/*
 * Brings the ledger up to date with the repository's refs. With suspect, a sandbox may have moved
 * them since the last time.
 */
void git_ledger_update(Git__Ledger *ledger, const char *common_dir, bool suspect);

/* A version of a file in a work tree. The path is relative. */
struct git_version {
	const char *path;
	mode_t mode;
	const void *data;
	size_t size;
};

/* Notes that the user has accepted a version. */
void git_ledger_approve(Git__Ledger *ledger, const struct git_version *version);

struct git_history;

/* The ledger must outlive the history. Returns NULL if git cannot be started. */
struct git_history *git_history_open(const struct git_folders *folders, const Git__Ledger *ledger);
void git_history_close(struct git_history *history);
BH_DEFINE_AUTO(struct git_history *, git_history_close)

/* Whether a recent commit, or one that HEAD has lately left, has a version, whoever made it. */
bool git_history_has(struct git_history *history, const struct git_version *version);

/* Whether it has, and the version either came from no sandbox or was approved. */
bool git_history_vouches(struct git_history *history, const struct git_version *version);

/* Whether HEAD lacks a file, and no sandbox's commit removed it. */
bool git_history_lacks(struct git_history *history, const char *path);
