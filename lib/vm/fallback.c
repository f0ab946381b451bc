#include "vm/fallback.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "vm/template/cache.h"

enum phase {
	PHASE_ON_TRIAL,
	PHASE_SETTLING,
	PHASE_SETTLED,
};

struct kept_request {
	struct control_request request;
	struct bh_fds fds;
	struct kept_request *next;
};

struct fallback {
	struct vm_config config;
	struct template_files files;
	int64_t began_ms;
	bool booted;
	char *cause; /* of the boot, if the template may be at fault */

	/* Under the VM's call lock. */
	struct kept_request *requests;
	struct reaper *failed_reaper; /* other threads may still be using it */

	pthread_mutex_t lock; /* comes after the call lock, without which phase does not change */
	pthread_cond_t changed;
	_Atomic enum phase phase;
	bool cancelled;
	bool silent;
};

struct fallback *fallback_new(const struct vm_config *config, struct template_files *files)
{
	struct fallback *fallback = bh_new(struct fallback);

	fallback->config = *config;
	fallback->files = *files;
	*files = TEMPLATE_FILES_NONE;
	fallback->began_ms = bh_now_ms();
	pthread_mutex_init(&fallback->lock, NULL);
	pthread_cond_init(&fallback->changed, NULL);
	return fallback;
}

static void forget_requests(struct fallback *fallback)
{
	while (fallback->requests) {
		bh_auto(bh_freep) struct kept_request *kept = fallback->requests;

		fallback->requests = kept->next;
		bh_fds_close(&kept->fds);
	}
}

void fallback_free(struct fallback *fallback)
{
	if (!fallback)
		return;
	forget_requests(fallback);
	template_files_close(&fallback->files);
	reaper_free(fallback->failed_reaper);
	free(fallback->cause);
	free(fallback);
}

static void settle(struct fallback *fallback)
{
	bh_guard(&fallback->lock);

	forget_requests(fallback);
	fallback->phase = PHASE_SETTLED;
	pthread_cond_broadcast(&fallback->changed);
}

static void warn(struct fallback *fallback, const struct bh_err *cause)
{
	/* A SIGKILL, as from the host's OOM killer, says nothing about the template. */
	if (cause->code != ECANCELED)
		fallback->cause = bh_format("its clone failed: %s", cause->text);
	bh_warn("booting without a template, whose clone failed: %s", cause->text);
}

void fallback_note_boot(struct fallback *fallback, const struct bh_err *cause)
{
	warn(fallback, cause);
	fallback->booted = true;
	settle(fallback);
}

bool fallback_is_possible(const struct vm *vm)
{
	return vm->fallback && vm->fallback->phase != PHASE_SETTLED;
}

int fallback_keep(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
		  struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds copies = { 0 };
	struct kept_request *kept;

	while (fds && copies.count < fds->count) {
		int fd = fcntl(fds->fd[copies.count], F_DUPFD_CLOEXEC, 0);

		if (fd < 0)
			return bh_fail(err, errno, "copy a descriptor for the VM");
		copies.fd[copies.count++] = fd;
	}
	kept = bh_new(struct kept_request);
	*kept = (struct kept_request){ *request, copies };
	copies.count = 0;
	LL_APPEND(vm->fallback->requests, kept);
	return 0;
}

/* Sends the connections that were held back. With all, it also repeats what the clone was sent. */
static int send_kept(struct vm *vm, bool all, struct bh_err *err)
{
	for (struct kept_request *kept = vm->fallback->requests; kept; kept = kept->next) {
		/* The last descriptor of these is a list, which the clone has read. */
		if (all && (kept->request.type == CONTROL_PROTECT ||
			    kept->request.type == CONTROL_JOURNAL))
			lseek(kept->fds.fd[kept->fds.count - 1], 0, SEEK_SET);
		if ((all || kept->request.type == CONTROL_CONNECT) &&
		    vm_deliver(vm, &kept->request, &kept->fds, VM_CALL_TIMEOUT_MS, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

void fallback_await(struct vm *vm)
{
	struct fallback *fallback = vm->fallback;
	bh_guard(&fallback->lock);
	int left_ms = vm_clone_timeout_ms(&fallback->config);

	while (fallback->phase != PHASE_SETTLED && !fallback->cancelled) {
		if (bh_cond_wait(&fallback->changed, &fallback->lock, bh_deadline_ms(left_ms)))
			continue;
		if (fallback->phase != PHASE_ON_TRIAL) {
			left_ms = BH_FOREVER;
			continue;
		}
		left_ms = vm_clone_time_left_ms(vm, &fallback->config, fallback->began_ms);
		if (left_ms == 0) {
			fallback->silent = true;
			reaper_kill(vm->reaper);
			left_ms = BH_FOREVER;
		}
	}
}

void fallback_cancel(struct vm *vm)
{
	bh_guard(&vm->fallback->lock);

	vm->fallback->cancelled = true;
	pthread_cond_broadcast(&vm->fallback->changed);
}

/* Ends the clone's trial, and makes cause more exact. Returns false if the VM is meant to end. */
static bool begin_replacing(struct vm *vm, struct bh_err *cause)
{
	struct fallback *fallback = vm->fallback;
	bh_guard(&fallback->lock);

	fallback->phase = PHASE_SETTLING;
	if (fallback->silent)
		vm_fail_clone_timeout(&fallback->config, cause);
	return !fallback->cancelled;
}

static int swap_processes(struct vm *vm, struct vm *booted, struct bh_err *err)
{
	const struct console *old = reaper_console(vm->reaper);
	struct fallback *fallback = vm->fallback;
	bh_guard(&fallback->lock);

	if (fallback->cancelled)
		return bh_refuse(err, ECANCELED, "the VM was killed");
	if (dup3(booted->control_fd, vm->control_fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "take over the VM's socket");
	console_listen(reaper_console(booted->reaper), old->listener, old->context);
	fallback->failed_reaper = vm->reaper;
	vm->reaper = booted->reaper;
	booted->reaper = NULL;
	fallback->booted = true;
	return 0;
}

static int replace(struct vm *vm, struct bh_err *err)
{
	bh_auto(vm_freep) struct vm *booted = NULL;
	struct bh_err ignored;

	if (!begin_replacing(vm, err))
		return bh_err_result(err);
	warn(vm->fallback, err);
	/* Its cgroup may have no room for two guests. */
	reaper_wait(vm->reaper, VM_CALL_TIMEOUT_MS, &ignored);
	if (vm_respawn(&vm->fallback->config, vm, &booted, err) < 0 ||
	    swap_processes(vm, booted, err) < 0 || send_kept(vm, true, err) < 0)
		return bh_wrap(err, "start the VM");
	return 0;
}

int vm_fall_back(struct vm *vm, struct bh_err *err)
{
	int result;

	if (!fallback_is_possible(vm))
		return bh_err_result(err);
	if (err->code == ENOTCONN)
		vm_explain_failure(vm, err);
	reaper_kill(vm->reaper); /* which also ends any call that holds the lock */
	bh_guard(&vm->call_lock);

	result = replace(vm, err);
	/* A guest that missed a request, which may have been to protect files, must not be used. */
	if (result < 0)
		reaper_kill(vm->reaper);
	settle(vm->fallback);
	return result;
}

/* Stops the watch for silence. False if that has just killed the clone. */
static bool end_trial(struct fallback *fallback)
{
	bh_guard(&fallback->lock);

	if (fallback->phase != PHASE_ON_TRIAL)
		return true;
	fallback->phase = PHASE_SETTLING;
	return !fallback->silent;
}

int vm_confirm(struct vm *vm, struct bh_err *err)
{
	struct fallback *fallback = vm->fallback;
	bh_guard(&vm->call_lock);
	int result;

	reaper_note_guest(vm->reaper, REAPER_GUEST_UP);
	if (!fallback)
		return 0;
	if (!end_trial(fallback))
		return vm_fail_clone_timeout(&fallback->config, err);
	result = send_kept(vm, false, err);
	settle(fallback);
	/* Only now is it clear that the template was at fault, and not the host or the limits. */
	if (fallback->booted && fallback->cause)
		template_reject(&fallback->config, &fallback->files, fallback->cause);
	template_files_close(&fallback->files);
	return result;
}
