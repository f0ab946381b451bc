#include "life.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "capacity.h"
#include "claims.h"
#include "named/snapshot.h"
#include "rules.h"
#include "supervisor/client.h"

#define DEFAULT_TIMEOUT_S 300
#define SUPERVISOR_DELAY_NS (2 * BH_NS_PER_S) /* so that we come first */
#define RETRY_NS (10 * BH_NS_PER_S)
#define EXPIRING INT64_MAX /* as next_try_ns */
#define SWEEP_EVERY_US 250000

static int64_t now_ns(void)
{
	return bh_clock_ns(CLOCK_REALTIME);
}

int life_timeout(const Serve__Body *body, uint32_t *out_s, struct bh_err *err)
{
	uint32_t most_s = broker.config->timeout_max_s;

	*out_s = body->has_timeout ? body->timeout : bh_min(DEFAULT_TIMEOUT_S, most_s);
	if (*out_s > most_s)
		return bh_refuse(err, EINVAL, "timeout cannot be greater than %u seconds", most_s);
	return 0;
}

void life_begin(Serve__Tenancy *tenancy, uint32_t timeout_s)
{
	tenancy->started_ns = now_ns();
	tenancy->end_ns = tenancy->started_ns + timeout_s * BH_NS_PER_S;
	tenancy->asleep = false;
}

int life_tell_supervisor(const struct store_entry *entry, struct bh_err *err)
{
	const Serve__Tenancy *tenancy = entry->record->tenancy;
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(entry);
	bh_auto(bh_freep) char *folder = bh_path_of_fd(entry->fd);
	Sandbox__V1__Expiry expiry = SANDBOX__V1__EXPIRY__INIT;

	if (dir_fd < 0 || !folder)
		return bh_fail(err, dir_fd < 0 ? -dir_fd : errno, "open the sandbox's folder");
	expiry.at_ns = tenancy->end_ns + SUPERVISOR_DELAY_NS;
	expiry.folder = folder;
	expiry.has_pause = expiry.pause = tenancy->auto_pause && tenancy->auto_pause_memory;
	expiry.has_detach = expiry.detach = !broker.host.ends_with_caller;
	return supervisor_call_sandbox(dir_fd, "SetExpiry", &expiry, NULL, NULL, err);
}

/* Saves the times of a running sandbox. */
static int commit(struct served *served, struct store_entry *entry, struct bh_err *err)
{
	if (store_save(entry, err) < 0)
		return broker_fault(err);
	served_settle(served, entry);
	return life_tell_supervisor(entry, err) < 0 ? broker_fault(err) : 0;
}

static int restart(struct store_entry *entry, struct bh_err *err)
{
	int result;

	if (capacity_begin_start(err) < 0)
		return bh_err_result(err);
	result = named_start_locked(&broker.host, entry, err);
	capacity_end_start();
	return result < 0 ? broker_fault(err) : 0;
}

int life_wake(struct served *served, struct store_entry *entry, uint32_t timeout_s,
	      struct bh_err *err)
{
	bool was_running = served->running;
	int result = 0;

	if (was_running && !served->tenancy->asleep) /* or else the operator has resumed it */
		return false;
	if (!was_running) {
		if (table_admit(served, err) < 0)
			return bh_err_result(err);
		result = restart(entry, err);
		served_settle(served, entry);
	}
	if (result < 0)
		return result;
	life_begin(entry->record->tenancy, timeout_s);
	return commit(served, entry, err) ?: !was_running;
}

static int set_end(struct served *served, struct store_entry *entry, uint32_t timeout_s,
		   bool may_shorten, struct bh_err *err)
{
	int64_t end_ns = now_ns() + timeout_s * BH_NS_PER_S;
	Serve__Tenancy *tenancy = entry->record->tenancy;

	if (end_ns < tenancy->end_ns && !may_shorten)
		return 0;
	tenancy->end_ns = end_ns;
	tenancy->asleep = false;
	return commit(served, entry, err);
}

int life_connect(struct request *request, struct bh_err *err)
{
	const Serve__Body *body = request->body;
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	Serve__Sandbox *reply;
	uint32_t timeout_s = 0;
	int resumed;

	if (life_timeout(body, &timeout_s, err) < 0 ||
	    table_begin(request->owner, request->call->id, &served, err) < 0 ||
	    served_open(served, STORE_EXCLUSIVE, &entry, err) < 0)
		return bh_err_result(err);
	if (!served->running && body->has_memory && !body->memory &&
	    named_stop_locked(entry, 0, err) < 0)
		return broker_fault(err);
	resumed = life_wake(served, entry, timeout_s, err);
	if (resumed < 0 || (!resumed && set_end(served, entry, timeout_s, false, err) < 0))
		return bh_err_result(err);
	request->reply = reply = served_describe(served);
	reply->has_resumed = reply->resumed = resumed;
	return 0;
}

int life_set_timeout(struct request *request, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	uint32_t timeout_s = 0;

	if (!request->body->has_timeout)
		return bh_refuse(err, EINVAL, "timeout is missing");
	if (life_timeout(request->body, &timeout_s, err) < 0 ||
	    table_begin(request->owner, request->call->id, &served, err) < 0 ||
	    served_open(served, STORE_EXCLUSIVE, &entry, err) < 0)
		return bh_err_result(err);
	if (!served->running)
		return bh_refuse(err, ENOENT, "the sandbox is paused: connect to it first");
	return set_end(served, entry, timeout_s, true, err);
}

static int destroy(struct served *served, struct bh_err *err)
{
	int result = named_remove(&broker.host, served->id, err);

	if (result < 0 && result != -ENOENT)
		return broker_fault(err);
	table_remove(served);
	return result < 0 ? table_refuse_missing(served->id, err) : 0;
}

int life_kill(struct request *request, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;

	if (table_begin(request->owner, request->call->id, &served, err) < 0)
		return bh_err_result(err);
	return destroy(served, err);
}

static int mark_asleep(struct served *served, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	Serve__Tenancy *tenancy;

	if (served_open(served, STORE_EXCLUSIVE, &entry, err) < 0)
		return bh_err_result(err);
	tenancy = entry->record->tenancy;
	tenancy->asleep = true;
	tenancy->end_ns = bh_min(tenancy->end_ns, now_ns());
	if (store_save(entry, err) < 0)
		return broker_fault(err);
	served_settle(served, entry);
	return 0;
}

static int put_to_sleep(struct served *served, bool with_memory, struct bh_err *err)
{
	if ((with_memory ? named_pause(&broker.host, served->id, err)
			 : named_stop(&broker.host, served->id, 0, err)) < 0)
		return broker_fault(err);
	return mark_asleep(served, err);
}

int life_pause(struct request *request, struct bh_err *err)
{
	bool with_memory = !request->body->has_memory || request->body->memory;
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	if (table_begin(request->owner, request->call->id, &served, err) < 0 ||
	    served_open(served, STORE_UNLOCKED, &entry, err) < 0)
		return bh_err_result(err);
	if (!served->running) /* the caller takes the refusal to mean that it is kept */
		return (served->tenancy->asleep ? 0 : mark_asleep(served, err))
			       ?: bh_refuse(err, EBUSY, "the sandbox is already paused");
	return table_check_saved(request->owner, err)
		       ?: (with_memory ? capacity_check_host_save(served->memory_mib, err) : 0)
		       ?: put_to_sleep(served, with_memory, err);
}

/* Returns what it did, for the audit log. If memory cannot be saved, the files still are. */
static const char *expire(struct served *served, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	bool with_memory;

	if (served_open(served, STORE_UNLOCKED, &entry, err) < 0 || served->tenancy->asleep ||
	    served->tenancy->end_ns > now_ns())
		return NULL;
	if (!entry->record->memory && !served->tenancy->auto_pause)
		return destroy(served, err) < 0 ? NULL : "kill";
	if (!served->running)
		return mark_asleep(served, err) < 0 ? NULL : "pause";
	with_memory = served->tenancy->auto_pause_memory;
	if (with_memory && put_to_sleep(served, true, err) == 0)
		return "pause";
	return put_to_sleep(served, false, err) < 0 ? NULL : "stop";
}

static void *run_expiry(void *argument)
{
	bh_auto(served_endp) struct served *served = argument;
	const char *action;
	struct bh_err err;

	pthread_mutex_lock(&served->operation);
	action = served->gone ? NULL : expire(served, &err);
	if (action)
		broker_audit((struct audit_event){ AUDIT_TIMEOUT, .sandbox = served->id,
						   .owner = served->tenancy->owner,
						   .action = action },
			     NULL);
	served->next_try_ns = served->tenancy->asleep || served->tenancy->end_ns > now_ns()
				      ? 0
				      : now_ns() + RETRY_NS;
	return NULL;
}

bool life_is_expiring(const struct served *served)
{
	return served->next_try_ns == EXPIRING;
}

static bool is_due(struct served *served, void *time_ns)
{
	return !served->tenancy->asleep &&
	       bh_max(served->tenancy->end_ns, served->next_try_ns) <= *(int64_t *)time_ns;
}

/* Each expiry has a thread, so that a guest which never answers holds no other up. */
static void *sweep(void *unused)
{
	for (;; usleep(SWEEP_EVERY_US)) {
		bh_auto(served_list_free) struct served_list due =
			table_select(is_due, &(int64_t){ now_ns() });
		struct bh_err err;

		for (size_t i = 0; i < due.count; i++) {
			due.items[i]->next_try_ns = EXPIRING;
			if (bh_thread_start(NULL, run_expiry, due.items[i], &err) < 0)
				run_expiry(due.items[i]);
			due.items[i] = NULL;
		}
	}
	return NULL;
}

/* The limits stay, as a guest's memory cannot shrink. */
int life_renew_policy(struct store_entry *entry, struct bh_err *err)
{
	Store__Sandbox *sandbox = entry->record->sandbox;
	bh_auto(bh_message_freep) Policy__File *old = sandbox->policy;

	sandbox->policy = rules_policy(broker.config->policy, entry->record->tenancy->network);
	bh_message_free(sandbox->policy->limits);
	sandbox->policy->limits = bh_message_copy(old->limits);
	if (bh_message_equal(old, sandbox->policy))
		return false;
	return named_save_egress(entry, true, err) ?: true;
}

/* A spare that a server finds is a dead server's. A transient sandbox's owner may have gone. */
static void remove_if_left_over(const struct store_entry *entry)
{
	const Serve__Tenancy *tenancy = entry->record->tenancy;
	bool is_left_over = tenancy && tenancy->transient
				    ? !claims_has_other(tenancy->owner)
				    : entry->record->spare && !broker.config->for_mcp;
	struct bh_err err;

	if (is_left_over && named_remove(&broker.host, entry->name, &err) < 0 && err.code != ENOENT)
		bh_warn("%s", err.text);
}

static int adopt(const char *name, struct bh_err *err)
{
	bh_auto(served_endp) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	if (store_get(broker.host.store, STORE_SANDBOX, name, STORE_UNLOCKED, &entry, err) < 0) {
		bh_warn("%s", err->text);
		return 0;
	}
	remove_if_left_over(entry);
	if (!entry->record->tenancy || entry->record->tenancy->transient || broker.config->for_mcp)
		return 0;
	served = table_adopt(entry);
	store_entry_free(bh_take(&entry));
	if (served_open(served, STORE_EXCLUSIVE, &entry, err) < 0 ||
	    life_renew_policy(entry, err) < 0)
		return served->gone ? 0 : bh_wrap(err, "give the sandbox %s these rules", name);
	if (served->running && (life_wake(served, entry, served->tenancy->timeout_s, err) < 0 ||
				life_tell_supervisor(entry, err) < 0))
		bh_warn("set the timeout of %s: %s", name, err->text);
	return 0;
}

int life_start(struct bh_err *err)
{
	bh_auto(store_names_free) struct store_names all = { 0 };

	if (store_list(broker.host.store, STORE_SANDBOX, &all, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < all.count; i++)
		if (adopt(all.names[i], err) < 0)
			return bh_err_result(err);
	return bh_thread_start(NULL, sweep, NULL, err);
}
