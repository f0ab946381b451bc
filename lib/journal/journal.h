/*
 * A journal says what each path and file was before a run first changed it, and what the run left.
 * The file server writes one, so whoever loads it must not trust it. This header has its tables,
 * and record.h fills them.
 */
#pragma once

#include <pthread.h>
#include <uthash.h>

#include "base/buffer.h"
#include "base/err.h"
#include "journal/format.h"

struct journal_file {
	struct journal_file_state state;
	uint32_t number;
	uint32_t changes;      /* counts those in progress */
	uint64_t offset;       /* of its state in the journal */
	uint64_t tail_hash;    /* of the record's tail */
	struct bh_reader tail; /* is set only by journal_load */
	struct journal_inode {
		uint64_t device, ino;
	} inode;
	UT_hash_handle hh; /* by inode, while the file exists */
};

struct journal_path {
	struct journal_path_state state;
	uint64_t offset; /* of its state in the journal */
	UT_hash_handle hh;
	char text[];
};

/* What a journal that is to be written needs from its process. */
struct journal_host {
	/* With a descriptor's number after it, this is a path to that descriptor's file. */
	const char *fd_dir;
	/*
	 * Gives the host's path of an open file, which the caller frees. Returns -ENOENT for a file
	 * whose changes are not to be recorded, and any other error if there is no telling.
	 */
	int (*locate)(void *context, int fd, char **out);
	void *context;
	uint64_t contents_max; /* caps the size of the second file */
};

struct journal {
	int fd, contents_fd;
	struct journal_host host;

	pthread_mutex_t lock; /* guards what follows, while changes are recorded */
	bool incomplete;
	bool full;		 /* a record could not be appended, so no more are */
	uint64_t size, reserved; /* of the first file, and of the space that it has */
	uint64_t contents_size;	 /* of the second */
	struct bh_buf files;	 /* a pointer to each, by number */
	struct journal_file *by_inode;
	struct journal_path *paths;
	struct bh_buf loaded; /* holds the tails */
};

/* Writes the header to an empty file. */
int journal_format(int fd, struct bh_err *err);

/* Takes the descriptors of a journal, and assumes it empty. It makes no system call. */
struct journal *journal_new(int fd, int contents_fd, const struct journal_host *host);
void journal_free(struct journal *journal);
BH_DEFINE_AUTO(struct journal *, journal_free)

/*
 * Reads the records into a new journal, to which more can then be added. Afterwards each path is
 * absolute and has no empty part, "." or "..", and each number is that of a file.
 */
int journal_load(struct journal *journal, struct bh_err *err);

static inline uint32_t journal_file_count(const struct journal *journal)
{
	return (uint32_t)(journal->files.size / sizeof(struct journal_file *));
}

/* Returns the file with a number, or NULL for 0. */
static inline struct journal_file *journal_file(const struct journal *journal, uint32_t number)
{
	return number ? ((struct journal_file **)journal->files.data)[number - 1] : NULL;
}

/* These two return NULL if there is no such entry. */
struct journal_path *journal_find_path(const struct journal *journal, const char *text);
struct journal_file *journal_find_file(const struct journal *journal,
				       const struct journal_stamp *stamp);

/* These two add an entry to the tables alone. */
struct journal_file *journal_enter_file(struct journal *journal,
					const struct journal_file_state *state);
struct journal_path *journal_enter_path(struct journal *journal, const char *text,
					const struct journal_path_state *state);

/* Has journal_find_file find a file by its latest stamp, or no longer find it. */
void journal_index_file(struct journal *journal, struct journal_file *file);
void journal_forget_file(struct journal *journal, struct journal_file *file);

/* These two add an entry and append its record. They return NULL if there is no room. */
struct journal_file *journal_add_file(struct journal *journal,
				      const struct journal_file_state *state,
				      const struct bh_buf *tail);
struct journal_path *journal_add_path(struct journal *journal, const char *text,
				      const struct journal_path_state *state);

/* These two store an entry's state. */
void journal_update_file(struct journal *journal, const struct journal_file *file);
void journal_update_path(struct journal *journal, const struct journal_path *path);

/* Notes that a change goes unrecorded. */
void journal_mark_incomplete(struct journal *journal);
