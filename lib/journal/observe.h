/*
 * Bringing a journal's entries up to date with the host's files. The caller holds the journal's
 * lock. A file is given as a name in a folder, or as a descriptor and "".
 */
#pragma once

#include "journal/inspect.h"
#include "journal/journal.h"

/*
 * Gives a path its entry, before a change. If it has one, this notes whether somebody else has
 * changed the path since. dir_fd is -1 if the path's folder does not exist. flags are added to the
 * path's. Returns NULL if it cannot be recorded.
 */
struct journal_path *journal_observe_path(struct journal *journal, const char *text, int dir_fd,
					  const char *name, unsigned flags);

/* Does the same for an open file, and finds its path if it needs one. */
struct journal_file *journal_observe_file(struct journal *journal, int fd);

/* A file with one of these flags has nothing more to save. */
#define JOURNAL_SETTLED (JOURNAL_NEW | JOURNAL_SAVED | JOURNAL_OVER_CAP | JOURNAL_UNSAVED)

/* Calls journal_save_contents if a file still has its contents from before the run. Accepts NULL.
 */
void journal_preserve(struct journal *journal, struct journal_file *file, int dir_fd,
		      const char *name, bool installed);

/* Records a file that the run has made. */
struct journal_file *journal_add_new(struct journal *journal, const struct journal_stamp *stamp,
				     unsigned flags);

/* Records what a change has left of a file. */
void journal_restamp(struct journal *journal, struct journal_file *file,
		     const struct journal_stamp *stamp);

/* Tells whether a file's attributes differ from those before the run. */
bool journal_is_altered(const struct journal *journal, const struct journal_file *file, int fd,
			const struct journal_stamp *stamp);

/* Returns the path of an open file, or NULL if it is not recorded. The caller frees it. */
char *journal_locate(struct journal *journal, int fd);
