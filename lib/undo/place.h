/*
 * Reaching the paths of a journal. A VM that was taken over can write any path there, and its guest
 * any symlink in the workspace. So a path counts only within the run's roots, and none may lead
 * through a symlink.
 */
#pragma once

#include "journal/inspect.h"
#include "undo/run.h"

struct undo_place {
	int dir_fd;	  /* O_PATH, or -errno */
	const char *name; /* is part of the path */
};

/* Returns the outermost root that holds a path, or NULL if the run could not change that path. */
const char *undo_root_of(const Undo__Run *record, const char *path);

/* Opens the folder of an absolute path that is not "/". */
struct undo_place undo_place_open(const char *path);

/* Suits bh_auto. */
void undo_place_close(struct undo_place *place);

/* Opens the file that a stamp describes. Returns -ESTALE if the path now holds another. */
int undo_open_file(const char *path, const struct journal_stamp *stamp, int flags);

/* Describes a path, with the mode 0 if it is missing. Returns 0, or -errno for its folder too. */
int undo_stamp(const char *path, struct journal_stamp *out);
