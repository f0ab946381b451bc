#include "supervisor.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "policy/file.h"
#include "sandbox/disk.h"
#include "sandbox/record.h"

void supervisor_wake(struct supervisor *supervisor)
{
	eventfd_write(supervisor->wake.fd, 1);
}

void supervisor_close(struct supervisor *supervisor)
{
	bh_guard(&supervisor->lock);

	supervisor->closing = true;
	pthread_cond_broadcast(&supervisor->changed);
	supervisor_wake(supervisor);
}

static int take_sandbox(struct supervisor *supervisor, const Sandbox__V1__Config *config,
			struct bh_err *err)
{
	bh_guard(&supervisor->lock);

	if (supervisor->dir)
		return bh_refuse(err, EEXIST, "this supervisor has a sandbox already");
	if (supervisor->closing)
		return bh_refuse(err, ECANCELED, "the sandbox has been stopped");
	supervisor->dir = bh_strdup(config->dir);
	supervisor->stops_unvisited = config->stops_unvisited;
	supervisor->ends_with_caller = config->ends_with_caller;
	if ((config->temporary || config->ends_with_caller) && config->disk)
		supervisor->temporary = bh_strdup(config->disk->folder);
	return 0;
}

static int load_settings(const Sandbox__V1__Config *config, struct settings **out,
			 struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;

	if (settings_load(config->settings_path, config->engine, &settings, err) < 0)
		return bh_err_result(err);
	if (config->policy)
		settings_set_policy(settings, config->policy);
	/* The settings' path may be relative to our caller's folder, so we leave that only now. */
	if (chdir("/") < 0)
		return bh_fail(err, errno, "chdir /");
	*out = bh_take(&settings);
	return 0;
}

int supervisor_claim(struct supervisor *supervisor, const Sandbox__V1__Config *config,
		     int notice_fd, struct sandbox_config *out, struct bh_err *err)
{
	if (take_sandbox(supervisor, config, err) < 0)
		return bh_err_result(err);
	*out = (struct sandbox_config){
		.id = config->id,
		.dir = config->dir,
		.spec = config->spec,
		.systemd_cgroup = config->systemd_cgroup,
		.disk = config->disk,
		.host_secret = config->host_secret.len == SANDBOX_SECRET_SIZE
				       ? config->host_secret.data
				       : NULL,
		.snapshot = config->snapshot,
		.halves_memory = config->halves_memory,
		.no_ingress = config->no_ingress,
		.extra_policy = config->extra_policy,
		.extra_origin = config->extra_origin,
		.notice_fd = notice_fd,
		.own_process = true,
	};
	if ((!config->extra_policy ||
	     policy_file_check(config->extra_policy, POLICY__ROLE__COMMAND_LINE, NULL, err) == 0) &&
	    load_settings(config, &out->settings, err) == 0)
		return 0;
	supervisor_close(supervisor);
	return bh_err_result(err);
}

int supervisor_take_lease(struct ttrpc_call *call, struct bh_err *err)
{
	if (ttrpc_fds(call)->count != 1)
		return bh_refuse(err, EINVAL, "the request must come with one socket, its lease");
	return bh_take_fd(&ttrpc_fds(call)->fd[0]);
}

void supervisor_settle(struct supervisor *supervisor, bool detach)
{
	/* Other threads may be logging, so the descriptor stays open. Our stderr is /dev/null. */
	if (supervisor->log_is_callers)
		dup3(STDERR_FILENO, bh_log_config.fd, O_CLOEXEC);
	malloc_trim(0);

	bh_guard(&supervisor->lock);
	supervisor->settled = true;
	supervisor->detached |= detach;
	pthread_cond_broadcast(&supervisor->changed);
}

int supervisor_detach(struct supervisor *supervisor, struct bh_err *err)
{
	supervisor_settle(supervisor, true);

	bh_guard(&supervisor->lock);
	return supervisor->closing ? bh_refuse(err, ECANCELED, "the sandbox has been stopped") : 0;
}

int supervisor_untether(struct supervisor *supervisor, struct bh_err *err)
{
	bh_guard(&supervisor->lock);

	if (!supervisor->ends_with_caller)
		return 0;
	if (supervisor->closing)
		return bh_refuse(err, ECANCELED, "the sandbox has been stopped");
	supervisor->ends_with_caller = false;
	free(bh_take(&supervisor->temporary));
	return 0;
}

struct member *supervisor_add_member(struct supervisor *supervisor)
{
	struct member *mate = bh_new(struct member);
	bh_guard(&supervisor->lock);

	*mate = MEMBER_OF(supervisor);
	LL_PREPEND(supervisor->first.next, mate);
	return mate;
}

void supervisor_listen_for(struct member *mate, int listener_fd)
{
	bh_guard(&mate->supervisor->lock);

	mate->listener_fd = listener_fd;
	supervisor_wake(mate->supervisor);
}

static bool serves_runc(struct supervisor *supervisor)
{
	bh_guard(&supervisor->lock);

	return supervisor->serves_runc;
}

/* Calls visit for each member's container. Members are only ever added, and at the list's front. */
static void visit_containers(struct supervisor *supervisor,
			     void (*visit)(struct runc_container *container, const void *argument),
			     const void *argument)
{
	for (struct member *member = &supervisor->first; member;) {
		bh_auto(member_releasep) struct runc_container *container = member_hold(member);

		if (container)
			visit(container, argument);
		pthread_mutex_lock(&supervisor->lock);
		member = member->next;
		pthread_mutex_unlock(&supervisor->lock);
	}
}

/* runc's callers look for an OOM kill in the host's cgroup. */
static void on_oom(void *supervisor, struct container *container)
{
	if (serves_runc(supervisor))
		container_show_oom(container);
}

static void notify(struct runc_container *container, const void *text)
{
	runc_process_notify(container->init, text);
}

static void on_notice(void *context, const char *text)
{
	struct supervisor *supervisor = context;

	visit_containers(supervisor, notify, text);
	sandbox_notify(supervisor->sandbox, text);
}

/* With a stand-in we stay until that has written its output, and has ended. */
static void on_guest_end(void *supervisor)
{
	if (!serves_runc(supervisor))
		supervisor_close(supervisor);
}

static void *leave(void *member)
{
	member_leave(member);
	return NULL;
}

static void standin_ended(struct bh_watch *watch, uint32_t events)
{
	struct supervisor *supervisor = bh_container_of(watch, struct supervisor, standin);
	bh_guard(&supervisor->lock);
	struct bh_err err;

	bh_loop_remove(supervisor->loop, watch);
	supervisor->has_leaver =
		supervisor->first.shared_fd >= 0 &&
		bh_thread_start(&supervisor->leaver, leave, &supervisor->first, &err) == 0;
	if (!supervisor->has_leaver)
		bh_loop_quit(supervisor->loop);
}

/* As under runc, a container that has started outlives a `run` that is killed. */
static bool outlives_caller(struct supervisor *supervisor)
{
	bh_auto(member_releasep) struct runc_container *container = member_hold(&supervisor->first);
	enum container_status status =
		container ? container_status(container->core) : CONTAINER_CREATING;
	bh_guard(&supervisor->lock);
	bool outlives = (supervisor->detached && !supervisor->ends_with_caller) ||
			supervisor->first.next ||
			(status != CONTAINER_CREATING && status != CONTAINER_CREATED);

	supervisor->closing |= !outlives; /* so that supervisor_detach fails from now on */
	return outlives;
}

static void caller_ended(struct bh_watch *watch, uint32_t events)
{
	struct supervisor *supervisor = bh_container_of(watch, struct supervisor, caller);

	bh_loop_close(supervisor->loop, watch);
	if (outlives_caller(supervisor))
		return;
	supervisor->abandoned = true;
	bh_loop_quit(supervisor->loop);
}

/* Needs the lock. */
static void update_server(struct member *mate)
{
	struct bh_err err;

	if (mate->listener_fd >= 0) {
		mate->server = ttrpc_server_new(mate->supervisor->loop);
		ttrpc_server_register(mate->server, &runc_service, mate);
		if (ttrpc_server_listen(mate->server, bh_take_fd(&mate->listener_fd), &err) < 0)
			bh_error("serve a container: %s", err.text);
	}
	if (mate->server && !mate->container)
		ttrpc_server_stop_listening(mate->server);
}

static void woken(struct bh_watch *watch, uint32_t events)
{
	struct supervisor *supervisor = bh_container_of(watch, struct supervisor, wake);
	bh_guard(&supervisor->lock);
	struct bh_err err;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	for (struct member *mate = supervisor->first.next; mate; mate = mate->next)
		update_server(mate);
	if (supervisor->first.container && supervisor->standin.fd < 0) {
		supervisor->standin.fd = supervisor->first.container->standin_pidfd;
		if (bh_loop_add(supervisor->loop, &supervisor->standin, EPOLLIN, &err) < 0) {
			bh_error("watch the stand-in: %s", err.text);
			supervisor->closing = true;
		}
	}
	if (supervisor->closing)
		bh_loop_quit(supervisor->loop);
}

static void destroy_record(const char *dir)
{
	bh_auto(bh_closep) int dir_fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct bh_err err;

	if (dir_fd >= 0 && sandbox_record_destroy(dir_fd, &err) < 0)
		bh_warn("clean up: %s", err.text);
}

static void wind_up(struct runc_container *container, const void *abandoned)
{
	runc_container_cancel(container);
	if (!*(const bool *)abandoned)
		runc_container_drain(container);
}

static void dismiss(struct runc_container *container, const void *unused)
{
	runc_container_dismiss(container);
}

/* A call may add a member, but the loop gives that no server any more. */
static void await_threads(struct supervisor *supervisor, struct ttrpc_server *server)
{
	struct member *mates;

	ttrpc_server_drain(server);
	pthread_mutex_lock(&supervisor->lock);
	mates = supervisor->first.next;
	pthread_mutex_unlock(&supervisor->lock);
	for (; mates; mates = mates->next)
		if (mates->server)
			ttrpc_server_drain(mates->server);
	if (supervisor->has_leaver)
		pthread_join(supervisor->leaver, NULL);
}

/* A container of runc's keeps its record and its cgroup until `delete`, unless it was abandoned. */
static void finish(struct supervisor *supervisor, struct ttrpc_server *server)
{
	struct runc_container *first;
	struct bh_err err;

	supervisor_close(supervisor);
	eventfd_write(supervisor->closing_fd, 1);
	visit_containers(supervisor, wind_up, &supervisor->abandoned);
	if (supervisor->ends_with_caller && supervisor->abandoned)
		sandbox_abandon_disk(supervisor->sandbox);
	sandbox_stop(supervisor->sandbox);
	await_threads(supervisor, server);

	first = supervisor->first.container; /* a call may have just brought it */
	if (!supervisor->serves_runc && supervisor->dir)
		destroy_record(supervisor->dir);
	if (supervisor->temporary && (supervisor->abandoned || supervisor->visitor_killed) &&
	    bh_remove_tree(AT_FDCWD, supervisor->temporary, &err) < 0)
		bh_warn("clean up: %s", err.text);
	if (first && supervisor->abandoned) {
		bh_closep(&supervisor->first.shared_fd);
		if (runc_container_delete(first, &err) < 0)
			bh_warn("clean up: %s", err.text);
	}
	visit_containers(supervisor, dismiss, NULL);
}

static int serve(struct supervisor *supervisor, int *listener_fd, struct bh_err *err)
{
	bh_auto(ttrpc_server_freep) struct ttrpc_server *server = NULL;

	if (supervisor->wake.fd < 0 || supervisor->closing_fd < 0)
		return bh_fail(err, errno, "make an eventfd");
	if (bh_loop_new(&supervisor->loop, err) < 0 ||
	    bh_loop_add(supervisor->loop, &supervisor->wake, EPOLLIN, err) < 0 ||
	    bh_loop_add(supervisor->loop, &supervisor->caller, EPOLLIN, err) < 0)
		return bh_err_result(err);
	server = ttrpc_server_new(supervisor->loop);
	ttrpc_server_register(server, &sandbox_service, supervisor);
	ttrpc_server_register(server, &runc_service, &supervisor->first);
	if (ttrpc_server_listen(server, bh_take_fd(listener_fd), err) < 0)
		return bh_err_result(err);
	bh_loop_run(supervisor->loop);
	finish(supervisor, server);
	return 0;
}

static void free_members(struct supervisor *supervisor)
{
	for (struct member *member = &supervisor->first, *next; member; member = next) {
		next = member->next;
		member_release(member->container);
		ttrpc_server_free(member->server);
		bh_closep(&member->listener_fd);
		bh_closep(&member->notify_fd);
		bh_closep(&member->shared_fd);
		if (member != &supervisor->first)
			free(member);
	}
}

int supervisor_run(int listener_fd, int caller_pidfd, bool log_is_callers, struct bh_err *err)
{
	static const struct sandbox_listener listener = { on_oom, on_notice, on_guest_end };
	struct supervisor supervisor = {
		.caller = { .fd = caller_pidfd, .ready = caller_ended },
		.standin = { .fd = -1, .ready = standin_ended },
		.wake = { .fd = eventfd(0, EFD_CLOEXEC), .ready = woken },
		.closing_fd = eventfd(0, EFD_CLOEXEC),
		.log_is_callers = log_is_callers,
		.temporary_lock_fd = -1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	int result;

	supervisor.first = MEMBER_OF(&supervisor);
	supervisor.sandbox = sandbox_new(&listener, &supervisor);
	result = serve(&supervisor, &listener_fd, err);
	free_members(&supervisor);
	sandbox_release(supervisor.sandbox);
	bh_loop_free(supervisor.loop);
	bh_closep(&supervisor.closing_fd);
	bh_closep(&supervisor.wake.fd);
	bh_closep(&supervisor.caller.fd);
	bh_closep(&listener_fd);
	bh_closep(&supervisor.temporary_lock_fd);
	free(supervisor.temporary);
	free(supervisor.dir);
	return result;
}
