#include "members.h"

#include <poll.h>
#include <signal.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "base/namespace.h"
#include "base/process.h"
#include "notify.h"
#include "runc/mates.h"
#include "sandbox/mate.h"
#include "supervisor.h"

enum create_descriptor {
	CREATE_FD_LINK,
	CREATE_FD_PIDFD,
	CREATE_FD_COUNT,
	JOIN_FD_LISTENER = CREATE_FD_COUNT,
	JOIN_FD_CALLER,
	JOIN_FD_MOUNTS,
	JOIN_FD_COUNT,
};

struct runc_container *member_hold(struct member *member)
{
	bh_guard(&member->supervisor->lock);

	if (member->container)
		process_hold(member->container->init->process);
	return member->container;
}

struct runc_container *member_await(struct member *member, struct bh_err *err)
{
	struct supervisor *supervisor = member->supervisor;
	struct runc_container *container;
	bool created;

	pthread_mutex_lock(&supervisor->lock);
	while (member->container && !member->created && !supervisor->closing)
		pthread_cond_wait(&supervisor->changed, &supervisor->lock);
	created = member->created;
	pthread_mutex_unlock(&supervisor->lock);
	container = created ? member_hold(member) : NULL;
	if (!container)
		container_refuse_gone(err);
	return container;
}

/* Takes the reference to a container that is about to be created, and has the loop look at it. */
static void adopt(struct member *member, struct runc_container *container)
{
	struct supervisor *supervisor = member->supervisor;
	bool closing;

	pthread_mutex_lock(&supervisor->lock);
	member->container = container;
	supervisor->serves_runc = true;
	closing = supervisor->closing;
	pthread_mutex_unlock(&supervisor->lock);
	supervisor_wake(supervisor);
	if (closing)
		runc_container_cancel(container);
}

static int name_container(struct member *member, struct ttrpc_call *call,
			  const Supervisor__V1__CreateRequest *request, enum runc_role role,
			  struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = bh_message_copy(request->sandbox->spec);
	bh_auto(bh_freep) struct runc_process *init = runc_process_alloc();
	bh_auto(state_freep) struct state *state = NULL;
	int *fds = ttrpc_fds(call)->fd;
	bh_auto(standin_close) struct standin standin = { request->standin_pid,
							  bh_take_fd(&fds[CREATE_FD_PIDFD]),
							  bh_take_fd(&fds[CREATE_FD_LINK]),
							  request->joined_output };
	struct runc_container *container;

	if (state_open_new(request->sandbox->dir, request->sandbox->id, &state, err) < 0 ||
	    (request->notifies && (member->notify_fd = notify_open(state, spec, err)) < 0) ||
	    runc_container_new(member->supervisor->sandbox,
			       &(struct runc_container_config){ state, spec, &standin, init, role },
			       &container, err) < 0)
		return bh_err_result(err);
	state = NULL;
	spec = NULL;
	init = NULL;
	adopt(member, container);
	return 0;
}

static int create(struct member *member, const Supervisor__V1__CreateRequest *request,
		  struct runc_create_options options, struct bh_err *err)
{
	options.container = (struct container_config){ .bundle = request->bundle,
						       .options = request->options,
						       .restore = request->restore,
						       .no_new_keyring = request->no_new_keyring };
	if (runc_container_create(member->container, &options, err) < 0)
		return bh_err_result(err);

	bh_guard(&member->supervisor->lock);
	member->created = true;
	pthread_cond_broadcast(&member->supervisor->changed);
	return 0;
}

int members_handle_create(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Supervisor__V1__CreateRequest *request = message;
	struct member *member = ttrpc_context(call);
	struct supervisor *supervisor = member->supervisor;
	struct sandbox_config sandbox;

	if (ttrpc_fds(call)->count < CREATE_FD_COUNT)
		return bh_fail(err, EMFILE, "receive the stand-in's descriptors in the supervisor");
	if (supervisor_claim(supervisor, request->sandbox, -1, &sandbox, err) < 0)
		return bh_err_result(err);
	if (name_container(member, call, request, RUNC_OWNER, err) < 0) {
		settings_free(sandbox.settings);
	} else if (create(member, request, (struct runc_create_options){ &sandbox }, err) == 0) {
		supervisor_settle(supervisor, request->detach);
		return 0;
	}
	supervisor_close(supervisor);
	return bh_err_result(err);
}

/* Lets go of a container that has left the sandbox, after which a `delete` may go on. */
static void forget(struct member *member)
{
	struct supervisor *supervisor = member->supervisor;
	struct runc_container *container;

	pthread_mutex_lock(&supervisor->lock);
	container = bh_take(&member->container);
	bh_closep(&member->shared_fd);
	pthread_cond_broadcast(&supervisor->changed);
	pthread_mutex_unlock(&supervisor->lock);
	member_release(container);
	supervisor_wake(supervisor);
}

void member_leave(struct member *member)
{
	bh_auto(member_releasep) struct runc_container *container = member_hold(member);

	if (!mates_leave(container)) {
		supervisor_close(member->supervisor);
		return;
	}
	container_delete(container->core);
	runc_container_drain(container);
	runc_container_dismiss(container);
	process_end(container->init->process);
	forget(member);
}

/* Makes a `delete` wait for member_leave. One that came before the mark has ended the stand-in. */
static int mark_shared(void *context, struct bh_err *err)
{
	struct member *member = context;
	bh_guard(&member->supervisor->lock);

	if (member->container && member->shared_fd < 0)
		member->shared_fd = state_mark_shared(member->container->state, err);
	if (member->container && bh_process_await(member->container->standin_pidfd, 0) < 0)
		return bh_min(member->shared_fd, 0);
	if (member->container && !member->created) /* the failure ends in a delete of our own */
		bh_closep(&member->shared_fd);
	return container_refuse_gone(err);
}

/* The paths in a spec have their meaning in the mount namespace of whoever has sent it. */
static int check_joining(struct member *wanted, const Sandbox__V1__Config *config, int mounts_fd,
			 struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container = member_await(wanted, err);
	struct sandbox *sandbox = wanted->supervisor->sandbox;

	if (!container || mate_check(sandbox, config->policy, config->spec, err) < 0)
		return bh_err_result(err);
	if (!namespace_is(mounts_fd, "/proc/self/ns/mnt"))
		return bh_refuse(
			err, sandbox_audit(sandbox) ? EPERM : EXDEV,
			"it cannot share the virtual machine of %s, which was created in another mount namespace",
			container_id(container->core));
	return mark_shared(wanted, err);
}

/* Returns true if the caller has ended before the mate could outlive it, as for an owner. */
static bool await_end(struct member *mate, int caller_pidfd, bool detach)
{
	struct pollfd watched[] = { { detach ? -1 : caller_pidfd, POLLIN },
				    { mate->container->standin_pidfd, POLLIN },
				    { mate->supervisor->closing_fd, POLLIN } };

	while (TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER)) > 0 &&
	       watched[0].revents) {
		if (container_status(mate->container->core) == CONTAINER_CREATED)
			return true;
		watched[0].fd = -1;
	}
	return false;
}

static void remove_abandoned(struct member *mate)
{
	bh_auto(member_releasep) struct runc_container *container = member_hold(mate);
	struct bh_err err;

	bh_process_signal(container->standin_pidfd, SIGKILL);
	bh_process_await(container->standin_pidfd, BH_FOREVER);
	member_leave(mate);
	if (container->owns_sandbox)
		sandbox_stop(container->sandbox);
	forget(mate);
	if (state_destroy(container->state, &err) < 0)
		bh_warn("clean up: %s", err.text);
}

/* The thread stays until the mate has left. */
int members_handle_join(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Supervisor__V1__CreateRequest *request = message;
	const struct sandbox_config sandbox = { .systemd_cgroup =
							request->sandbox->systemd_cgroup };
	struct member *wanted = ttrpc_context(call), *mate;
	bh_auto(bh_closep) int caller_pidfd = -1;
	int *fds = ttrpc_fds(call)->fd;
	bool abandoned;

	if (ttrpc_fds(call)->count < JOIN_FD_COUNT)
		return bh_fail(err, EMFILE, "receive the stand-in's descriptors in the supervisor");
	if (check_joining(wanted, request->sandbox, fds[JOIN_FD_MOUNTS], err) < 0)
		return bh_err_result(err);
	caller_pidfd = bh_take_fd(&fds[JOIN_FD_CALLER]);
	mate = supervisor_add_member(wanted->supervisor);
	if (name_container(mate, call, request, RUNC_MATE, err) < 0 ||
	    create(mate, request,
		   (struct runc_create_options){ &sandbox, .joined = mark_shared, mate },
		   err) < 0) {
		forget(mate);
		return bh_err_result(err);
	}
	supervisor_listen_for(mate, bh_take_fd(&fds[JOIN_FD_LISTENER]));
	abandoned = bh_process_await(caller_pidfd, 0) == 0;
	ttrpc_reply(call, NULL);
	if (abandoned || await_end(mate, caller_pidfd, request->detach))
		remove_abandoned(mate);
	else
		member_leave(mate);
	return TTRPC_LATER;
}
