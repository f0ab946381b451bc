/* Saving a regular file's contents in a journal, and reading them back. */
#pragma once

#include "journal/journal.h"

/*
 * Copies what fd holds, and notes in the file's state where it is or why it is not. A file that is
 * installed, and so can be installed again, counts for less.
 */
void journal_save_contents(struct journal *journal, struct journal_file *file, int fd,
			   bool installed);

/* Takes a piece of a saved file. The pieces come in order, and what lies between them is zeros. */
typedef int journal_sink(void *context, const void *data, size_t size, uint64_t offset,
			 struct bh_err *err);

/* Passes a saved file's contents to a sink. Fails with -EBADMSG if they are damaged. */
int journal_read_contents(const struct journal *journal, const struct journal_file *file,
			  journal_sink *sink, void *context, struct bh_err *err);
