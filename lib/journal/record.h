/*
 * Recording changes in a journal. A function here is called just before the system call that it
 * names, and journal_end just after, while the descriptors are still open. None of them fails: the
 * journal notes what it could not record. They accept NULL for the journal, and are thread-safe.
 *
 * A change to a name holds the journal's lock until it ends, so that no path moves meanwhile. A
 * thread may have only one change in progress.
 */
#pragma once

#include "base/macro.h"

struct journal;

/* A change in progress, or NULL if there is nothing to record. */
struct journal_change;

/* These two precede a change to an open file's contents or to its attributes. */
struct journal_change *journal_write(struct journal *journal, int fd);
struct journal_change *journal_alter(struct journal *journal, int fd);

/* Precedes a write that touches nothing before an offset, which is UINT64_MAX for O_APPEND. */
struct journal_change *journal_write_from(struct journal *journal, int fd, uint64_t offset);

/* These four precede a change to names. */
struct journal_change *journal_make(struct journal *journal, int dir_fd, const char *name);
struct journal_change *journal_link(struct journal *journal, int fd, int dir_fd, const char *name);
struct journal_change *journal_remove(struct journal *journal, int dir_fd, const char *name);
struct journal_change *journal_move(struct journal *journal, int from_fd, const char *from,
				    int to_fd, const char *to, unsigned flags);

/* Records what the system call left, whether or not it succeeded. Accepts NULL. */
void journal_end(struct journal_change *change);
BH_DEFINE_AUTO(struct journal_change *, journal_end)

/* Ends a change at the end of the scope. One to a scope. */
#define journal_scope(change) \
	bh_auto(journal_endp) __attribute__((unused)) struct journal_change *change_ = (change)
