/* Giving one file the contents and attributes that it had before a run. */
#pragma once

#include "undo/place.h"

/* Tells whether the journal has all that it takes to make the file anew. */
bool undo_can_rebuild(const struct journal_file *file);

/* Makes a file that is no folder, with its former contents. Only its owner can use it. */
int undo_rebuild(const struct journal *journal, const struct journal_file *file,
		 const struct undo_place *place, struct bh_err *err);

/*
 * These two work in place, on the file at path that now describes. A file that was only appended to
 * is cut back to its former size.
 */
int undo_restore_contents(const struct journal *journal, const struct journal_file *file,
			  const char *path, const struct journal_stamp *now, struct bh_err *err);
int undo_restore_attributes(const struct journal_file *file, const char *path,
			    const struct journal_stamp *now, struct bh_err *err);

/* Sets the time of modification, if we may. */
void undo_restore_time(const struct journal_file *file, const char *path);

/* Tells whether saved contents can be read back whole. */
bool undo_contents_are_sound(const struct journal *journal, const struct journal_file *file);

/* Tells whether the file at path has the former type, permissions and contents. */
bool undo_is_as_before(const struct journal *journal, const struct journal_file *file,
		       const char *path, const struct journal_stamp *now);

/* Tells whether the file at path is one that undo_restore_contents has begun on. */
bool undo_is_partly_restored(const struct journal *journal, const struct journal_file *file,
			     const char *path, const struct journal_stamp *now);

static inline const char *undo_former_target(const struct journal_file *file)
{
	return (const char *)file->tail.next;
}
