#include "table.h"

#include "base/alloc.h"
#include "capacity.h"
#include "snapshots.h"

#define CHANGE_WAIT_S 4

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct served *table; /* which holds a reference to each */

void served_release(struct served *served)
{
	bh_guard(&lock);

	if (!served || --served->references > 0)
		return;
	bh_message_free(served->tenancy);
	bh_message_free(served->history);
	free(served->id);
	free(served);
}

void served_end(struct served *served)
{
	if (served)
		pthread_mutex_unlock(&served->operation);
	served_release(served);
}

int table_refuse_missing(const char *id, struct bh_err *err)
{
	return bh_refuse(err, ENOENT, "the sandbox \"%.64s\" was not found", id ?: "");
}

int table_find(const char *owner, const char *id, struct served **out, struct bh_err *err)
{
	struct served *served = NULL;
	bh_guard(&lock);

	if (id)
		HASH_FIND_STR(table, id, served);
	if (!served || !served->made || (owner && !bh_streq(served->tenancy->owner, owner)))
		return table_refuse_missing(id, err);
	served->references++;
	*out = served;
	return 0;
}

int table_begin(const char *owner, const char *id, struct served **out, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;

	if (table_find(owner, id, &served, err) < 0)
		return bh_err_result(err);
	pthread_mutex_lock(&served->operation);
	if (served->gone)
		return table_refuse_missing(id, err);
	*out = bh_take(&served);
	return 0;
}

struct served_list table_select(bool (*wanted)(struct served *served, void *context), void *context)
{
	bh_guard(&lock);
	struct served_list list = { bh_alloc(HASH_COUNT(table) + 1, sizeof(void *)) };

	for (struct served *served = table; served; served = served->hh.next) {
		if (served->made && wanted(served, context)) {
			served->references++;
			list.items[list.count++] = served;
		}
	}
	return list;
}

struct served_list table_list_all(void)
{
	bh_guard(&lock);
	struct served_list list = { bh_alloc(HASH_COUNT(table) + 1, sizeof(void *)) };

	for (struct served *served = table; served; served = served->hh.next) {
		served->references++;
		list.items[list.count++] = served;
	}
	return list;
}

void served_list_free(struct served_list *list)
{
	while (list->count > 0)
		served_release(list->items[--list->count]);
	free(bh_take(&list->items));
}

struct census {
	uint32_t running, paused; /* the owner's */
};

/* Needs the lock. */
static struct census take_census(const char *owner)
{
	struct census census = { 0 };

	for (const struct served *served = table; served; served = served->hh.next)
		if (bh_streq(served->tenancy->owner, owner))
			*(served->running ? &census.running : &census.paused) += 1;
	return census;
}

/* Needs the lock. */
static int check_room(const char *owner, struct bh_err *err)
{
	struct census census = take_census(owner);

	if (census.running >= broker.config->running_max)
		return bh_refuse(err, EDQUOT,
				 "this key may run %u sandboxes at once: kill or pause one first",
				 broker.config->running_max);
	return capacity_check_host(0, err);
}

int table_check_saved(const char *owner, struct bh_err *err)
{
	return table_check_saved_room(owner, 1, err);
}

int table_check_saved_room(const char *owner, size_t more, struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names snapshots = { 0 };

	if (snapshots_of(owner, &snapshots, err) < 0)
		return bh_err_result(err);

	bh_guard(&lock);
	if (take_census(owner).paused + snapshots.count + more <= broker.config->saved_max)
		return 0;
	return bh_refuse(
		err, EDQUOT,
		"this key may keep %u paused sandboxes, snapshots and tags: remove one first",
		broker.config->saved_max);
}

/* Takes both. The new sandbox is in an operation, and not yet in the table. */
static struct served *served_new(char *id, Serve__Tenancy *tenancy)
{
	struct served *served = bh_new(struct served);

	*served = (struct served){ id, PTHREAD_MUTEX_INITIALIZER, tenancy, .references = 2,
				   .guest_lock = PTHREAD_MUTEX_INITIALIZER };
	(void)pthread_mutex_trylock(&served->operation); /* which may follow the table's lock */
	return served;
}

/* Needs the lock. */
static struct served *find_repeated(const Serve__Tenancy *tenancy)
{
	for (struct served *served = table; tenancy->idempotency_digest && served;
	     served = served->hh.next)
		if (bh_streq(served->tenancy->idempotency_digest, tenancy->idempotency_digest) &&
		    bh_streq(served->tenancy->owner, tenancy->owner))
			return served;
	return NULL;
}

int table_reserve(Serve__Tenancy *taken, struct served **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Tenancy *tenancy = taken;
	bh_guard(&lock);
	struct served *served = find_repeated(tenancy);

	if (served && !bh_streq(served->tenancy->request_digest, tenancy->request_digest))
		return bh_refuse(err, EEXIST, "this Idempotency-Key was used for another request");
	if (served) {
		served->references++;
		*out = served;
		return 1;
	}
	if (check_room(tenancy->owner, err) < 0)
		return bh_err_result(err);
	*out = served = served_new(keys_new_id(), bh_take(&tenancy));
	served->running = true;
	HASH_ADD_STR(table, id, served);
	return 0;
}

struct served *table_adopt(const struct store_entry *entry)
{
	struct served *served =
		served_new(bh_strdup(entry->name), bh_message_copy(entry->record->tenancy));

	pthread_mutex_lock(&lock);
	HASH_ADD_STR(table, id, served);
	pthread_mutex_unlock(&lock);
	served_settle(served, entry);
	return served;
}

int table_admit(struct served *served, struct bh_err *err)
{
	bh_guard(&lock);

	if (check_room(served->tenancy->owner, err) < 0)
		return bh_err_result(err);
	served->running = true;
	return 0;
}

void served_settle(struct served *served, const struct store_entry *entry)
{
	const Store__Record *record = entry->record;
	const Policy__Limits *limits = record->sandbox->policy->limits;
	bool running = named_state(entry) == NAMED_RUNNING;
	bh_guard(&lock);

	bh_message_free(served->tenancy);
	served->tenancy = bh_message_copy(record->tenancy);
	served->cpu_count = bh_round_up(limits->cpu_millis, 1000) / 1000;
	served->memory_mib = limits->memory_mib;
	served->disk_mib = record->disk->size_bytes / BH_MIB;
	served->made = true;
	served->running = running;
}

void table_rename(struct served *served, const char *id)
{
	bh_guard(&lock);

	HASH_DEL(table, served);
	free(served->id);
	served->id = bh_strdup(id);
	HASH_ADD_STR(table, id, served);
}

void table_remove(struct served *served)
{
	bh_guard(&lock);

	if (served->gone)
		return;
	served->gone = true;
	served->references--; /* the caller has another */
	HASH_DEL(table, served);
}

int served_open(struct served *served, enum store_lock kind, struct store_entry **out,
		struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	int result = store_get(broker.host.store, STORE_SANDBOX, served->id, kind, &entry, err);

	if (result < 0 && result != -ENOENT)
		return broker_fault(err);
	if (result < 0 || !entry->record->tenancy) {
		table_remove(served);
		return table_refuse_missing(served->id, err);
	}
	served_settle(served, entry);
	*out = bh_take(&entry);
	return 0;
}

void served_await_change(struct served *served)
{
	const struct timespec until = { time(NULL) + CHANGE_WAIT_S };

	if (pthread_mutex_timedlock(&served->operation, &until) == 0)
		pthread_mutex_unlock(&served->operation);
}

/* Its guest may have ended, or the operator may have changed it. An operation knows better. */
static void refresh(struct served *served)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	struct bh_err ignored;

	if (pthread_mutex_trylock(&served->operation) != 0)
		return;
	served_open(served, STORE_UNLOCKED, &entry, &ignored);
	pthread_mutex_unlock(&served->operation);
}

Serve__Sandbox *served_describe(struct served *served)
{
	Serve__Sandbox sandbox = SERVE__SANDBOX__INIT;

	refresh(served);

	bh_guard(&lock);
	sandbox.id = served->id;
	sandbox.tenancy = served->tenancy;
	sandbox.running = served->running;
	sandbox.cpu_count = served->cpu_count;
	sandbox.memory_mib = served->memory_mib;
	sandbox.disk_mib = served->disk_mib;
	return served->gone ? NULL : bh_message_copy(&sandbox);
}
