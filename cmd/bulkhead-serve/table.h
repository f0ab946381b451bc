/* The sandboxes that the broker serves, and the quotas on them. Thread-safe. */
#pragma once

#include <uthash.h>

#include "base/thread.h"
#include "broker.h"

struct served {
	char *id;

	/* Held through each change, and so while it is made. It comes before the table's lock. */
	pthread_mutex_t operation;

	/* Changing one of these takes both locks, and reading it takes either. */
	Serve__Tenancy *tenancy;
	uint32_t cpu_count, memory_mib;
	uint64_t disk_mib;
	bool made, gone;
	bool running; /* or starting: it counts against the quota */

	/* Under the table's lock. */
	unsigned references;

	_Atomic int64_t next_try_ns; /* its expiry is under way, or has failed */

	pthread_mutex_t guest_lock; /* held while its guest starts envd, or is measured */
	Serve__Page *history;	    /* of metrics; under that lock */
	uint64_t last_cpu_us;

	UT_hash_handle hh;
};

void served_release(struct served *served);
BH_DEFINE_AUTO(struct served *, served_release)

/* Ends an operation, and releases the sandbox. */
void served_end(struct served *served);
BH_DEFINE_AUTO(struct served *, served_end)

/* Each gives a reference to a sandbox of the owner's, or -ENOENT. With owner NULL, of anyone's. */
int table_find(const char *owner, const char *id, struct served **out, struct bh_err *err);
int table_begin(const char *owner, const char *id, struct served **out, struct bh_err *err);

/* Holds a reference to each. Starts as { 0 }. */
struct served_list {
	struct served **items;
	size_t count;
};

/* Lists the sandboxes for which wanted is true. It is called under the table's lock. */
struct served_list table_select(bool (*wanted)(struct served *served, void *context),
				void *context);

/* Lists those that are still being made too. */
struct served_list table_list_all(void);

void served_list_free(struct served_list *list);

/*
 * Adds a sandbox that is about to be made, if the quota and the host have room, and begins an
 * operation on it. Takes tenancy. If an earlier one has the same idempotency digest, this gives a
 * reference to that instead, and returns 1.
 */
int table_reserve(Serve__Tenancy *tenancy, struct served **out, struct bh_err *err);

/* Adds a sandbox that an earlier broker left, and begins an operation on it. */
struct served *table_adopt(const struct store_entry *entry);

/* These need an operation. */

/* Makes room for a sandbox to run again. served_settle follows. */
int table_admit(struct served *served, struct bh_err *err);

/* Takes over what a sandbox's entry says. */
void served_settle(struct served *served, const struct store_entry *entry);

/* Gives another id to one that has not been made yet. */
void table_rename(struct served *served, const char *id);

void table_remove(struct served *served);

/* Gets its entry, and settles it. One that the operator has removed leaves the table. */
int served_open(struct served *served, enum store_lock lock, struct store_entry **out,
		struct bh_err *err);

/* The rest needs no operation. */

/* Waits a few seconds for an operation that is under way. */
void served_await_change(struct served *served);

/* Returns how it stands, for the caller to free, or NULL if it has gone. */
Serve__Sandbox *served_describe(struct served *served);

/* Refuses another paused sandbox or snapshot if the owner has as many as it may. */
int table_check_saved(const char *owner, struct bh_err *err);
int table_check_saved_room(const char *owner, size_t more, struct bh_err *err);

int table_refuse_missing(const char *id, struct bh_err *err);
