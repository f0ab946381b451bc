/* A named sandbox that exists: its state, its rules, and its end. */
#include "named/named.h"

#include <fcntl.h>
#include <signal.h>

#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "disk/stack.h"
#include "named/snapshot.h"
#include "policy/file.h"
#include "sandbox/record.h"
#include "supervisor/client.h"

#define QUESTION_TIMEOUT_MS 5000

/* Returns a pidfd, or a negative number if it has none. dir_fd may be negative too. */
static int find_supervisor(int dir_fd)
{
	bh_auto(bh_message_freep) State__Sandbox *record = NULL;
	struct bh_err err;

	if (dir_fd < 0 || sandbox_record_load(dir_fd, &record, &err) < 0 || !record)
		return -ESRCH;
	return host_process_find(record->supervisor);
}

enum named_state named_state(const struct store_entry *sandbox)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);
	bh_auto(bh_closep) int pidfd = find_supervisor(dir_fd);

	if (sandbox->record->memory) /* a supervisor may be on its way out */
		return NAMED_PAUSED;
	return pidfd >= 0 ? NAMED_RUNNING : NAMED_STOPPED;
}

const char *named_state_name(enum named_state state)
{
	static const char *const names[] = {
		[NAMED_STOPPED] = "stopped",
		[NAMED_RUNNING] = "running",
		[NAMED_PAUSED] = "paused",
	};

	return names[state];
}

bool named_measure_memory(const struct store_entry *sandbox, uint64_t *bytes)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	Sandbox__V1__ContainerRef container = SANDBOX__V1__CONTAINER_REF__INIT;
	struct bh_err err;

	container.id = NAMED_CONTAINER;
	if (dir_fd < 0 ||
	    supervisor_ask(dir_fd, "Stats", &container, QUESTION_TIMEOUT_MS, &stats, &err) < 0)
		return false;
	for (size_t i = 0; i < stats->n_counters; i++) {
		*bytes = stats->counters[i]->value;
		if (bh_streq(stats->counters[i]->name, "memory.current"))
			return true;
	}
	return false;
}

int named_connect(const struct named_host *host, const char *name, struct named_link *out,
		  struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_SHARED, &sandbox, err) < 0)
		return bh_err_result(err);
	if (named_state(sandbox) == NAMED_PAUSED) {
		store_entry_free(bh_take(&sandbox));
		if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &sandbox, err) <
			    0 ||
		    named_resume_locked(host, sandbox, err) < 0)
			return bh_err_result(err);
	}
	if (named_state(sandbox) != NAMED_RUNNING && sandbox->record->sandbox &&
	    sandbox->record->sandbox->workspace)
		return bh_refuse_because(
			err, BH_REASON_STOPPED, EBUSY,
			"the sandbox \"%s\" is stopped: keep it running with bulkhead sandbox exec %s",
			name, name);
	if (named_state(sandbox) != NAMED_RUNNING)
		return bh_refuse_because(err, BH_REASON_STOPPED, EBUSY,
					 "the sandbox \"%s\" is %s: run bulkhead sandbox start %s",
					 name, named_state_name(named_state(sandbox)), name);
	out->dir_fd = store_open_run_folder(sandbox);
	out->record = bh_take(&sandbox->record);
	out->host = *host;
	out->name = bh_take(&sandbox->name);
	return out->dir_fd < 0 ? bh_fail(err, -out->dir_fd, "open the folder of %s", name) : 0;
}

void named_link_close(struct named_link *link)
{
	bh_closep(&link->dir_fd);
	bh_message_free(bh_take(&link->record));
	free(bh_take(&link->name));
}

int named_apply_egress(const struct store_entry *sandbox, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);
	int result = dir_fd < 0 ? -ESRCH
				: supervisor_call_sandbox(dir_fd, "SetEgress",
							  sandbox->record->sandbox->policy, NULL,
							  NULL, err);

	return result == -ESRCH ? 0 : result;
}

/* The order ensures that a failure or a kill leaves nothing open that the record does not show. */
int named_save_egress(struct store_entry *sandbox, bool narrower, struct bh_err *err)
{
	if (policy_file_check(sandbox->record->sandbox->policy, POLICY__ROLE__COMMAND_LINE, NULL,
			      err) < 0)
		return bh_err_result(err);
	if (!narrower)
		return store_save(sandbox, err) ?: named_apply_egress(sandbox, err);
	if (named_apply_egress(sandbox, err) < 0)
		return bh_err_result(err);
	if (store_save(sandbox, err) < 0)
		return bh_wrap(err, "the next start will have the old rules");
	return 0;
}

/* The sandbox stops by itself when its init exits, which that does after the last process. */
static void ask_to_end(int dir_fd, int grace_ms)
{
	bh_auto(bh_closep) int pidfd = find_supervisor(dir_fd);
	bh_auto(bh_message_freep) Sandbox__V1__Description *description = NULL;
	Sandbox__V1__SignalRequest request = SANDBOX__V1__SIGNAL_REQUEST__INIT;
	struct bh_err ignored; /* it is killed next */

	if (pidfd < 0 ||
	    supervisor_ask(dir_fd, "Describe", NULL, grace_ms, &description, &ignored) < 0 ||
	    description->n_containers == 0)
		return;
	request.number = description->containers[0]->init;
	request.signal = SIGTERM;
	if (supervisor_ask(dir_fd, "Signal", &request, grace_ms, NULL, &ignored) == 0)
		bh_process_await(pidfd, grace_ms);
}

int named_end_processes(const struct store_entry *sandbox, int grace_ms, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);

	if (dir_fd < 0)
		return 0;
	if (grace_ms > 0)
		ask_to_end(dir_fd, grace_ms);
	return supervisor_stop(dir_fd, err);
}

/* Says, once, whether a sandbox that has ended left its disk unsynced. A pause syncs it. */
static bool take_unsynced_mark(const struct store_entry *sandbox)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);

	return unlinkat(dir_fd, SANDBOX_DISK_UNSYNCED, 0) == 0 && !sandbox->record->memory;
}

static int end_and_forget(struct store_entry *sandbox, int grace_ms, bool *unsynced,
			  struct bh_err *err)
{
	if (named_end_processes(sandbox, grace_ms, err) < 0)
		return bh_err_result(err);
	*unsynced = take_unsynced_mark(sandbox);
	if (!sandbox->record->memory && sandbox->record->n_retained == 0)
		return 0;
	store_set_memory(sandbox->record, NULL, 0);
	store_retain(sandbox->record, NULL, 0);
	return store_save(sandbox, err);
}

static void warn_unsynced(const struct store_entry *sandbox)
{
	bh_warn("%s ended without writing its disk out, so what was not synced may be lost",
		sandbox->name);
}

int named_stop_locked(struct store_entry *sandbox, int grace_ms, struct bh_err *err)
{
	bool unsynced = false;
	int result = end_and_forget(sandbox, grace_ms, &unsynced, err);

	if (unsynced)
		warn_unsynced(sandbox);
	return result;
}

void named_trim_disk(const struct store_entry *sandbox)
{
	const Store__Disk *disk = sandbox->record->disk;
	struct bh_err err;

	if (disk_stack_trim(&(struct disk_stack){ sandbox->fd, disk->layers, disk->n_layers },
			    &err) < 0)
		bh_warn("free the space of %s's deleted files: %s", sandbox->name, err.text);
}

int named_stop_and_tidy(struct store_entry *sandbox, int grace_ms, bool was_running,
			struct bh_err *err)
{
	bool unsynced = false;

	if (end_and_forget(sandbox, grace_ms, &unsynced, err) < 0)
		return bh_wrap(err, "stop %s", sandbox->name);
	store_sweep(sandbox);
	named_trim_disk(sandbox);
	if (unsynced && was_running)
		return bh_refuse(
			err, EIO,
			"%s has stopped, but could not write its disk out, so what was not "
			"synced may be lost: check that %s has space",
			sandbox->name, sandbox->store->path);
	if (unsynced)
		warn_unsynced(sandbox);
	return 0;
}

int named_stop(const struct named_host *host, const char *name, int grace_ms, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &sandbox, err) < 0)
		return bh_err_result(err);
	return named_stop_and_tidy(sandbox, grace_ms, named_state(sandbox) == NAMED_RUNNING, err);
}

int named_discard_locked(struct store_entry *sandbox, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox), pidfd = -1;
	struct bh_err ignored; /* the stop that follows ends it anyway */

	if (dir_fd >= 0)
		supervisor_ask(dir_fd, "Discard", NULL, QUESTION_TIMEOUT_MS, NULL, &ignored);
	/* A stop that was not clean is no loss now, if the sandbox has ended. */
	if (named_end_processes(sandbox, 0, err) < 0) {
		pidfd = find_supervisor(dir_fd);
		if (pidfd >= 0)
			return bh_wrap(err, "remove %s", sandbox->name);
		bh_warn("%s", err->text);
	}
	return store_remove_locked(sandbox, err);
}

int named_remove(const struct named_host *host, const char *name, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	return store_lock(host->store, STORE_SANDBOX, name, &sandbox, err)
		       ?: named_discard_locked(sandbox, err);
}
