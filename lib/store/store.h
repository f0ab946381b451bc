/*
 * The data folder, which keeps images and named sandboxes. Only its owner can reach it.
 *
 * Each entry is a folder with a record and the files that the record names. A file that no longer
 * changes is hard-linked into every entry that uses it, so the file system frees it with the last.
 * An entry is built as a draft and appears by one rename, so a crash leaves it whole or absent.
 */
#pragma once

#include "base/err.h"
#include "store/store.pb-c.h"

#define STORE_NAME_MAX 255
#define STORE_SANDBOX_NAME_MAX 63 /* it is also the hostname */
#define STORE_SECRET_SIZE 32

enum store_kind {
	STORE_IMAGE,
	STORE_SANDBOX,
	STORE_BLANK, /* an empty disk, which can be made again */
};

enum store_lock {
	STORE_UNLOCKED,	 /* to look at the record, whose files may go at any time */
	STORE_SHARED,	 /* to read or link its files */
	STORE_EXCLUSIVE, /* to change or remove it */
};

struct store {
	char *path;
	int fd;
};

/* An image, a sandbox, or the draft of one. The store must outlive it. */
struct store_entry {
	const struct store *store;
	enum store_kind kind;
	char *name;
	int fd; /* its folder, which carries the lock */
	Store__Record *record;
	char *draft; /* its folder, from the top of the store, while it is a draft */
};

/* Makes the folder if it is missing, and removes the drafts of processes that have died. */
int store_open(const char *path, struct store **out, struct bh_err *err);
void store_close(struct store *store);
BH_DEFINE_AUTO(struct store *, store_close)

/* An image's name may be a reference, such as localhost:5000/a/b:tag. */
int store_check_name(enum store_kind kind, const char *name, struct bh_err *err);

/* Starts as { 0 }. */
struct store_names {
	char **names;
	size_t count;
};

/* The names of all entries of a kind, sorted. */
int store_list(const struct store *store, enum store_kind kind, struct store_names *out,
	       struct bh_err *err);

/* Suits bh_auto. */
void store_names_free(struct store_names *list);

/* Waits for the lock, which lasts until the entry is freed. -ENOENT if there is no such entry. */
int store_get(const struct store *store, enum store_kind kind, const char *name,
	      enum store_lock lock, struct store_entry **out, struct bh_err *err);

/* Releases an entry. A draft is removed. */
void store_entry_free(struct store_entry *entry);
BH_DEFINE_AUTO(struct store_entry *, store_entry_free)

/* Starts an entry that nobody else sees yet, with an empty record and an exclusive lock. */
int store_draft(const struct store *store, enum store_kind kind, const char *name,
		struct store_entry **out, struct bh_err *err);

/*
 * Saves a draft and gives it its name. It stays locked. If the name is taken, this fails with
 * -EEXIST, or with replace removes the entry that had it.
 */
int store_commit(struct store_entry *draft, bool replace, struct bh_err *err);

/*
 * Syncs the files that the record names, writes the record, and then removes the files that it
 * does not name. A crash leaves the old record or the new one. It needs the exclusive lock.
 */
int store_save(struct store_entry *entry, struct bh_err *err);

/* Takes the exclusive lock of an entry, and does not read its record, which may be damaged. */
int store_lock(const struct store *store, enum store_kind kind, const char *name,
	       struct store_entry **out, struct bh_err *err);

/* Removes an entry once it has that lock. */
int store_remove(const struct store *store, enum store_kind kind, const char *name,
		 struct bh_err *err);

/* The same for an entry on which the caller has the exclusive lock. */
int store_remove_locked(struct store_entry *entry, struct bh_err *err);

/* Takes the descriptor of a sandbox's entry, which its holder has sent us with the exclusive lock.
 */
int store_borrow(int fd, struct store_entry **out, struct bh_err *err);

/* Removes the files that the stored record does not name. It needs the exclusive lock. */
void store_sweep(struct store_entry *entry);

/* Reads the record again, after a borrower may have changed it. */
int store_reload(struct store_entry *entry, struct bh_err *err);

/* Each replaces a list of files in a record. With no files, the record has no memory. */
void store_set_memory(Store__Record *record, char *const *files, size_t count);
void store_retain(Store__Record *record, char *const *files, size_t count);

/* Gives random bytes that stay the same for a data folder, and that no entry holds. */
int store_secret(const struct store *store, uint8_t out[static STORE_SECRET_SIZE],
		 struct bh_err *err);

/* A name for a file, such as "disk-3f9a...", that no entry has. The caller frees it. */
char *store_new_file_name(const char *prefix);

/* Returns a descriptor. O_CREAT makes a file that only the owner can open. */
int store_open_file(const struct store_entry *entry, const char *file, int flags,
		    struct bh_err *err);

/* Gives another entry these files too. Only a working set may be written from then on. */
int store_link(const struct store_entry *from, struct store_entry *to, char *const *files,
	       size_t count, struct bh_err *err);

/*
 * An entry's run folder is for what its processes keep while they live, such as sockets and pids.
 * It counts only until the host reboots. This returns its descriptor, or -errno.
 */
int store_open_run_folder(const struct store_entry *entry);

/* Returns a new, empty one, in the place of any earlier. It needs the exclusive lock. */
int store_make_run_folder(const struct store_entry *entry, struct bh_err *err);

struct store_usage {
	uint64_t total_bytes;
	uint64_t own_bytes; /* what removing the entry would free */
};

struct store_usage store_usage(const struct store_entry *entry);
