#include "named/visit.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "named/agreement.h"
#include "supervisor/client.h"

#define ID_PREFIX "do"
#define ID_LENGTH 15
#define ANSWER_MS 1000

int named_visit_announce(struct named_visit *visit, int dir_fd, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds lease = { 0 };

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lease.fd) < 0)
		return bh_fail(err, errno, "make a socket for the visit");
	lease.count = 1;
	visit->lease_fd = lease.fd[1];
	if (supervisor_call_sandbox(dir_fd, "Visit", NULL, &lease, NULL, err) == 0)
		return 0;
	bh_closep(&visit->lease_fd);
	return bh_err_result(err);
}

/* The entry stays a draft, which nobody lists, nothing syncs, and any later command sweeps away. */
static int begin_temporary(const struct named_host *host, const struct named_config *config,
			   struct named_visit *visit, struct bh_err *err)
{
	bh_auto(bh_freep) char *id = store_new_file_name(ID_PREFIX);
	struct named_config named = *config;

	id[ID_LENGTH] = '\0';
	named.name = id;
	visit->first = true;
	return named_draft(host, &named, &visit->entry, err);
}

static int find_or_create(const struct named_host *host, const struct named_config *config,
			  struct named_visit *visit, struct bh_err *err)
{
	for (;;) {
		bh_auto(store_entry_freep) struct store_entry *draft = NULL;
		int result = store_get(host->store, STORE_SANDBOX, config->name, STORE_EXCLUSIVE,
				       &visit->entry, err);

		if (result != -ENOENT)
			return result;
		result = named_draft(host, config, &draft, err)
				 ?: named_check_texts(draft->record, err)
				 ?: store_commit(draft, false, err);
		if (result == 0) {
			visit->entry = bh_take(&draft);
			visit->created = true;
		}
		if (result != -EEXIST)
			return result;
	}
}

/* A sandbox whose last visitor was killed may still be on its way out. */
static int join_if_running(struct named_visit *visit, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(visit->entry);

	if (named_state(visit->entry) == NAMED_RUNNING) {
		if (named_visit_announce(visit, dir_fd, err) == 0)
			return 0;
		if (err->reason != BH_REASON_STOPPED)
			return bh_err_result(err);
	}
	visit->first = true;
	return named_stop_locked(visit->entry, 0, err);
}

static int resize_disk(struct store_entry *sandbox, uint64_t asked_bytes, struct bh_err *err)
{
	uint64_t bytes = bh_round_up(asked_bytes, BH_MIB);

	if (bytes == 0 || bytes == sandbox->record->disk->size_bytes)
		return 0;
	return named_add_layer(sandbox, bytes, err) < 0 ? bh_wrap(err, "--disk") : 0;
}

int named_visit_begin(const struct named_host *host, const struct named_config *config,
		      struct named_visit *out, struct bh_err *err)
{
	out->link.host = *host;
	if (!config->name)
		return begin_temporary(host, config, out, err);
	if (find_or_create(host, config, out, err) < 0 ||
	    agreement_check_root(out->entry, config, err) < 0 || join_if_running(out, err) < 0)
		return bh_err_result(err);
	if (out->first)
		return resize_disk(out->entry, config->disk_bytes, err);
	return agreement_check_running(out->entry, config, host->policy, err);
}

static int start(struct named_visit *visit, const Store__Sandbox *sandbox, struct bh_err *err)
{
	struct store_entry *entry = visit->entry;
	Store__Sandbox *old = entry->record->sandbox;

	entry->record->sandbox = bh_message_copy(sandbox);
	entry->record->sandbox->installed_policy = bh_take(&old->installed_policy);
	bh_message_free(old);
	if (!entry->draft &&
	    (named_check_texts(entry->record, err) < 0 || store_save(entry, err) < 0))
		return bh_err_result(err);
	visit->config.has_stops_unvisited = visit->config.stops_unvisited = true;
	visit->config.has_temporary = visit->config.temporary = entry->draft != NULL;
	return named_start_visited(&visit->link.host, entry, visit, err);
}

int named_visit_enter(struct named_visit *visit, const Store__Sandbox *sandbox, struct bh_err *err)
{
	struct named_link *link = &visit->link;

	if (visit->first && start(visit, sandbox, err) < 0) {
		visit->last = true;
		bh_closep(&visit->lease_fd);
		return bh_err_result(err);
	}
	visit->created = false;
	link->dir_fd = store_open_run_folder(visit->entry);
	link->record = bh_message_copy(visit->entry->record);
	link->name = bh_strdup(visit->entry->name);
	if (!visit->entry->draft)
		store_entry_free(bh_take(&visit->entry));
	return link->dir_fd < 0 ? bh_fail(err, -link->dir_fd, "open the sandbox's folder") : 0;
}

/* The supervisor sends a byte if it goes on without us, and otherwise stops and closes the lease.
 */
static bool goes_on_without(int lease_fd, int hurry_fd)
{
	struct pollfd watched[] = { { lease_fd, POLLIN }, { hurry_fd, POLLIN } };
	char byte;

	shutdown(lease_fd, SHUT_WR);
	TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER));
	if (!watched[0].revents) /* that byte takes no time */
		bh_wait_fd(lease_fd, POLLIN, ANSWER_MS);
	return recv(lease_fd, &byte, 1, MSG_DONTWAIT) == 1;
}

/* Somebody may have stopped the sandbox during the visit, and started it again. */
static bool is_same_run(const struct named_visit *visit)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(visit->entry);
	struct stat ours, current;

	return visit->link.dir_fd < 0 ||
	       (fstat(visit->link.dir_fd, &ours) == 0 && fstat(dir_fd, &current) == 0 &&
		ours.st_ino == current.st_ino);
}

int named_visit_leave(struct named_visit *visit, int hurry_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int lease_fd = bh_take_fd(&visit->lease_fd);

	visit->last = visit->first && lease_fd < 0;
	if (lease_fd < 0)
		return 0;
	if (!visit->entry && store_get(visit->link.host.store, STORE_SANDBOX, visit->link.name,
				       STORE_EXCLUSIVE, &visit->entry, err) < 0) {
		visit->last = err->code == ENOENT; /* it has been removed */
		return visit->last ? 0 : bh_err_result(err);
	}
	if (goes_on_without(lease_fd, hurry_fd))
		return 0;
	if (!is_same_run(visit)) {
		visit->last = named_state(visit->entry) != NAMED_RUNNING;
		return 0;
	}
	visit->last = true;
	if (visit->entry->draft)
		return named_end_processes(visit->entry, 0, err);
	return named_stop_and_tidy(visit->entry, 0, true, err);
}

void named_visit_close(struct named_visit *visit)
{
	struct bh_err err;

	bh_closep(&visit->lease_fd);
	if (visit->created && store_remove_locked(visit->entry, &err) < 0)
		bh_warn("%s", err.text);
	store_entry_free(bh_take(&visit->entry));
	bh_message_free(bh_take(&visit->journal));
	named_link_close(&visit->link);
}
