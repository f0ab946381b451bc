#include "creation.h"

#include <fcntl.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "oci/spec.h"
#include "readiness.h"
#include "rootless.h"
#include "runc/mates.h"
#include "supervisor/client.h"

static int load_bundle(const char *path, char **bundle, Oci__Spec **spec, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || !(*bundle = realpath(path, NULL)))
		return bh_fail(err, errno, "chdir %s", path);
	return oci_spec_load(fd, spec, err);
}

/* systemd's variables name the process that they are meant for. */
static int refuse_socket_activation(struct bh_err *err)
{
	const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS");

	if (pid && count && strtol(pid, NULL, 10) == getpid() && strtol(count, NULL, 10) > 0)
		return bh_refuse(err, ENOTSUP,
				 "LISTEN_FDS: descriptors cannot enter a virtual machine");
	return 0;
}

static int destroy(struct creation *creation, struct bh_err *err)
{
	standin_abandon(&creation->caller.standin);
	if (!creation->state)
		return 0;
	state_reload(creation->state, err); /* without a saved record there is only the folder */
	if (state_destroy(creation->state, err) < 0)
		return bh_err_result(err);
	if (creation->supervisor_pidfd < 0)
		return 0;
	/* It has ended by now, unless it serves a mate, or has created nothing. */
	if (creation->created && bh_process_await(creation->supervisor_pidfd, 0) < 0)
		return 0;
	bh_process_signal(creation->supervisor_pidfd, SIGKILL);
	bh_process_reap(creation->supervisor_pidfd);
	return 0;
}

/* Ends the container, removes it, and reaps our children. */
static void abandon(struct creation *creation)
{
	struct bh_err err;

	if (destroy(creation, &err) < 0)
		bh_warn("clean up: %s", err.text);
}

/*
 * Returns the settings' path as the supervisor must spell it, which differs for one of our own
 * descriptors, such as /dev/stdin. NULL if none was given. The caller frees it.
 */
static char *settings_path_for_supervisor(const struct globals *globals)
{
	const char *path = globals->config ?: getenv("BULKHEAD_CONFIG");
	const char *number;

	if (!path)
		return NULL;
	number = bh_skip_prefix(path, "/dev/fd/") ?: bh_skip_prefix(path, "/proc/self/fd/");
	if (bh_streq(path, "/dev/stdin"))
		number = "0";
	return number ? bh_format("/proc/%d/fd/%s", getpid(), number) : bh_strdup(globals->config);
}

static void complete_request(struct creation *creation, const struct globals *globals,
			     Supervisor__V1__CreateRequest *request)
{
	const struct standin *standin = &creation->caller.standin;
	Sandbox__V1__Config *sandbox = request->sandbox;

	sandbox->dir = creation->state->path;
	sandbox->engine = (char *)globals->engine;
	sandbox->policy = (char *)globals->policy;
	sandbox->has_systemd_cgroup = sandbox->systemd_cgroup = globals->systemd_cgroup;
	request->standin_pid = standin->pid;
	request->options = &creation->caller.options;
	request->has_joined_output = request->joined_output = standin->joined_output;
	request->has_detach = request->detach = creation->caller.args->detach;
}

static int spawn_supervisor(struct creation *creation, struct bh_err *err)
{
	creation->supervisor_pidfd =
		supervisor_spawn(creation->state->dir_fd, creation->state->record->id, err);
	return bh_min(creation->supervisor_pidfd, 0);
}

/* The supervisor that is there has its own settings, so we tell it which policy ours name. */
static int join(const struct creation *creation, const struct globals *globals,
		const struct state *wanted, Supervisor__V1__CreateRequest request,
		struct bh_fds fds, struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	Sandbox__V1__Config sandbox = *request.sandbox;

	if (settings_load(globals->config, globals->engine, &settings, err) < 0)
		return bh_err_result(err);
	sandbox.policy = sandbox.policy ?: (char *)settings->policy;
	request.sandbox = &sandbox;
	return supervisor_join(wanted->dir_fd, creation->state->dir_fd, &request, fds, err);
}

/* wanted is the container whose namespaces the spec names, or NULL. */
static int request_creation(struct creation *creation, const struct globals *globals,
			    const struct state *wanted,
			    const Supervisor__V1__CreateRequest *request, struct bh_err *err)
{
	const struct standin *standin = &creation->caller.standin;
	const struct bh_fds fds = { 2, { standin->link_fd, standin->pidfd } };
	int result = wanted ? join(creation, globals, wanted, *request, fds, err) : -EXDEV;

	if (result != -EXDEV)
		return result;
	if (wanted && spawn_supervisor(creation, err) < 0)
		return bh_err_result(err);
	return supervisor_call(creation->state->dir_fd, "Create", request, &fds, NULL, err);
}

static int supervise(struct creation *creation, const struct globals *globals,
		     const struct caller_args *args, Supervisor__V1__CreateRequest *request,
		     struct bh_err *err)
{
	bh_auto(bh_freep) char *settings_path = settings_path_for_supervisor(globals);
	pid_t wanted_pid = mates_wanted_pid(request->sandbox->spec);
	bh_auto(state_freep) struct state *wanted = NULL;
	int result;

	if (wanted_pid)
		state_find(globals->root, mates_is_wanted, &wanted_pid, &wanted);
	/* The supervisor's program loads while we make the stand-in's namespaces. */
	if (state_create(globals->root, request->sandbox->id, &creation->state, err) < 0 ||
	    (!wanted && spawn_supervisor(creation, err) < 0) ||
	    caller_open(&creation->caller, args, request->sandbox->spec->process, err) < 0)
		return bh_err_result(err);
	complete_request(creation, globals, request);
	request->sandbox->settings_path = settings_path;
	result = request_creation(creation, globals, wanted, request, err);
	bh_closep(&creation->caller.standin.link_fd);
	if (result < 0 && err->reason == BH_REASON_STOPPED && !err->from_peer)
		return bh_refuse(err, ECHILD, "the supervisor died");
	creation->created = result == 0;
	return result ?: caller_announce(&creation->caller, err);
}

int creation_begin(struct creation *creation, const struct cli_call *call, struct bh_err *err)
{
	const struct creation_args *args = call->args;
	Supervisor__V1__CreateRequest request = SUPERVISOR__V1__CREATE_REQUEST__INIT;
	Sandbox__V1__Config sandbox = SANDBOX__V1__CONFIG__INIT;
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *bundle = NULL;

	if (refuse_socket_activation(err) < 0 ||
	    load_bundle(args->bundle && *args->bundle ? args->bundle : ".", &bundle, &spec, err) <
		    0)
		return bh_blame_caller(err);
	if (rootless_translate(spec, err) < 0 || rootless_enter(err) < 0)
		return bh_err_result(err);
	sandbox.id = call->operands[0];
	sandbox.spec = spec;
	request.sandbox = &sandbox;
	request.bundle = bundle;
	request.has_no_new_keyring = request.no_new_keyring = args->no_new_keyring;
	request.has_notifies = request.notifies = readiness_is_wanted();
	request.restore = (Checkpoint__Options *)args->restore;
	if (supervise(creation, call->globals, &args->caller, &request, err) == 0)
		return 0;
	abandon(creation);
	return bh_err_result(err);
}

int creation_run(struct creation *creation, bool keep, struct bh_err *err)
{
	int status = caller_take_foreground(&creation->caller, creation->state,
					    CALLER_JOB_CONTAINER, err);

	if (status == 0)
		status = supervisor_call(creation->state->dir_fd, "Start", NULL, NULL, NULL, err);
	if (status == 0)
		status = readiness_relay(
			creation->state,
			creation->caller.args->detach ? creation->caller.standin.pid : 0, err);
	if (status == 0)
		status = caller_wait(&creation->caller, err);
	if (status < 0 || !(keep || creation->caller.args->detach))
		abandon(creation);
	return status;
}

void creation_close(struct creation *creation)
{
	caller_close(&creation->caller);
	state_free(bh_take(&creation->state));
	bh_closep(&creation->supervisor_pidfd);
}
