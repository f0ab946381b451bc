/* The changes that are held, one for each file, read from the stores that protocol/held.h
 * describes. */
#pragma once

#include "diff/diff.h"
#include "review/files.h"

struct review_change {
	char *path;   /* on the host */
	char *source; /* the new version, or the record of a removal */
	char *entry;  /* the store's entry, which is the source or a folder that has it */

	/* As they were when we listed them. The mode is 0 if there is no such version. */
	struct stat old, new;

	bool own;	  /* the sandbox made it without seeing the host's file */
	int64_t since_ns; /* the sandbox has seen what the host did to the file before then */
	const char *note; /* what a diff would not tell, or NULL */
};

/* Starts as { 0 }. */
struct review_changes {
	struct review_change *items;
	size_t count;
};

/*
 * Lists the changes in the order of their paths. Where no sandbox runs, it also clears away what
 * changes nothing, and removes the folders that removals have emptied.
 */
int review_list_changes(const struct review_paths *stores, struct review_changes *out,
			struct bh_err *err);

/* Suits bh_auto. */
void review_changes_free(struct review_changes *changes);

/* Whether the host's file has changed since the sandbox last saw it. */
bool review_conflicts(const struct review_change *change);

/* Appends a change's diff. name is what to call the file. */
int review_format_change(const struct review_change *change, const char *name, unsigned flags,
			 struct bh_buf *out, struct bh_err *err);

/* apply.c, which has every call that changes a file. */

/* Records this process's changes from now on for `bulkhead undo`, or with NULL no longer. */
void review_keep_journal(const char *data_dir, const char *workspace);

/* Gives the owner of a folder, which has this mode, every permission. */
void review_open_up(const char *folder, mode_t mode);

/* These two fail with -ESTALE if a version is no longer the one that was listed. */
int review_accept(const struct review_change *change, struct bh_err *err);
int review_drop(const struct review_change *change, struct bh_err *err);

/* Takes a file from the host, and holds it as a new version. */
int review_withhold(const char *path, struct bh_err *err);

/* Removes a file or an empty folder. Returns 0 or -errno. */
int review_remove(const char *path);

/* Removes a store's entry with all that is in it, as far as it can. */
void review_remove_entry(const char *path);
