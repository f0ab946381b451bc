#include "sandbox/writeback.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "guest/client.h"
#include "protocol/fs_write_back.h"
#include "sandbox/record.h"

/* A kill gives up on a guest that writes nothing for so long. */
#define STALL_MS 5000
/* After so long it asks no more, even if the guest goes on writing. */
#define PATIENCE_MS (SANDBOX_WRITE_BACK_MS - STALL_MS)
#define ANSWER_MS 1000
/* On the host, a store that finds no room ends its process this way. */
#define LOSS_STATUS (128 + SIGBUS)

/* A VM that does not answer in time is taken to have stores waiting. */
static struct fs_write_back_status status_of(const struct container *container, int timeout_ms)
{
	struct fs_write_back_status status = { 0 };
	struct bh_err err;

	if (vm_write_back_status(container->sandbox->vm, container->number, timeout_ms, &status,
				 &err) == -ETIMEDOUT)
		status.mappable = 1;
	return status;
}

/* Asks again for as long as each try of stall_ms writes something. Keeps status current. */
static int flush_patiently(const struct container *container, uint32_t victim, int stall_ms,
			   int64_t deadline_ms, struct fs_write_back_status *status,
			   struct bh_err *err)
{
	uint32_t before;
	int result;

	do {
		before = status->write_backs;
		result = agent_write_back(container->sandbox->agent, victim, stall_ms, err);
		*status = status_of(container, stall_ms);
	} while (result == -ETIMEDOUT && status->write_backs != before &&
		 bh_left_ms(deadline_ms) != 0);
	if (result < 0)
		return bh_wrap(err, "stores to shared mappings may be lost: write them back");
	return 0;
}

/* Fails if the file server has had more failures than known. */
static int check_failures(const struct fs_failures *failures, uint64_t known, struct bh_err *err)
{
	if (failures->count <= known)
		return 0;
	if (failures->code == ESTALE)
		return bh_refuse(
			err, EIO,
			"stores to a shared mapping of %s are lost: the host changed the same page; take turns with a lock",
			failures->path);
	return bh_fail(err, failures->code, "stores to a shared mapping of %s are lost",
		       failures->path);
}

int write_back_check(const struct container *container, struct bh_err *err)
{
	struct fs_write_back_status files = status_of(container, AGENT_TIMEOUT_MS);

	return check_failures(&files.failures, 0, err);
}

/* Returns how many failures have been reported for the container, after raising that to count. */
static uint64_t raise_reported(struct container *container, uint64_t count)
{
	bh_guard(&container->sandbox->lock);

	container->reported_losses = bh_max(container->reported_losses, count);
	return container->reported_losses;
}

/* Returns how many failures had been reported for its container when the process began. */
static uint64_t earlier_losses(struct process *process)
{
	bh_guard(&process->container->sandbox->lock);

	return process->earlier_losses;
}

void write_back_report_exit(struct process *process, struct process_exit exit)
{
	struct container *container = process->container;
	struct sandbox *sandbox = container->sandbox;
	struct fs_write_back_status files;
	struct bh_err err;
	int result = 0;

	files = status_of(container, AGENT_TIMEOUT_MS);
	if (files.mappable)
		result = flush_patiently(container, 0, AGENT_TIMEOUT_MS, BH_FOREVER, &files, &err);
	if (result < 0 && agent_client_is_lost(sandbox->agent))
		return; /* the guest's end is reported instead */
	if (result < 0 || check_failures(&files.failures, earlier_losses(process), &err) < 0) {
		if (exit.status != 128 + SIGKILL) /* whoever killed it has yet to hear */
			raise_reported(container, files.failures.count);
		exit.status = exit.status ?: LOSS_STATUS;
		exit.failure = err.text;
	}
	process_report_exit(process, &exit);
}

static bool is_guest_ready(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	return sandbox->phase == GUEST_READY;
}

/* Tells whoever may be about to kill this process how the write-back goes. */
static void note_progress(const struct sandbox *sandbox, const char *text)
{
	if (sandbox->own_process)
		sandbox_record_note_write_back(sandbox->dir_fd, text);
}

/* Returns 1 if the guest has killed the victim, 0 if it was not asked, or -errno if it failed. */
static int kill_and_flush(struct container *container, uint32_t victim, int64_t deadline_ms)
{
	bool whole = victim == container->number;
	bh_guard(&container->write_back_lock);
	struct fs_write_back_status files;
	struct bh_err err;
	bool needed, lost;
	int result = 0;

	if (container->written_back || !is_guest_ready(container->sandbox))
		return 0;
	files = status_of(container, ANSWER_MS);
	needed = files.mappable > 0;
	if (needed && whole)
		note_progress(container->sandbox, "");
	if (needed)
		result = flush_patiently(container, victim, STALL_MS, deadline_ms, &files, &err);
	lost = result < 0 ||
	       check_failures(&files.failures, raise_reported(container, 0), &err) < 0;
	if (lost)
		bh_warn("kill %s: %s", container_id(container), err.text);
	if (whole && (needed || lost)) {
		note_progress(container->sandbox, lost ? err.text : NULL);
		container->written_back = true;
	}
	return result ?: needed;
}

bool write_back_kill(struct container *container, uint32_t victim)
{
	return kill_and_flush(container, victim, bh_deadline_ms(PATIENCE_MS)) > 0;
}

void write_back_kill_all(struct sandbox *sandbox)
{
	int64_t deadline_ms = bh_deadline_ms(PATIENCE_MS);
	struct container *container;
	int result = 0;

	for (uint32_t number = 0; result >= 0 && (container = container_next(sandbox, number));) {
		number = container->number;
		result = kill_and_flush(container, number, deadline_ms);
		container_release(container);
	}
}
