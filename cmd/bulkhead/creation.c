#include "creation.h"

#include <fcntl.h>

#include "base/log.h"
#include "base/process.h"
#include "oci/spec.h"
#include "rootless.h"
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
	if (creation->supervisor_pidfd >= 0)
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

static int supervise(struct creation *creation, const struct globals *globals, const char *id,
		     const struct caller_args *args, struct container_config *config,
		     struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;

	if (settings_load(globals->config, globals->engine, &settings, err) < 0 ||
	    caller_open(&creation->caller, args, config->spec->process, err) < 0 ||
	    state_create(globals->root, id, &creation->state, err) < 0)
		return bh_err_result(err);
	settings->policy = globals->policy ?: settings->policy;
	config->state = creation->state;
	config->standin = &creation->caller.standin;
	config->systemd_cgroup = globals->systemd_cgroup;
	creation->supervisor_pidfd = supervisor_start(settings, config, !args->detach, err);
	if (creation->supervisor_pidfd < 0)
		return bh_err_result(err);
	return caller_announce(&creation->caller, err);
}

int creation_supervise(struct creation *creation, const struct globals *globals, const char *id,
		       const struct caller_args *args, struct container_config *config,
		       struct bh_err *err)
{
	if (supervise(creation, globals, id, args, config, err) == 0)
		return 0;
	abandon(creation);
	return bh_err_result(err);
}

int creation_begin(struct creation *creation, const struct cli_call *call, struct bh_err *err)
{
	const struct creation_args *args = call->args;
	struct container_config config = { .no_new_keyring = args->no_new_keyring,
					   .restore = args->restore };
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *bundle = NULL;

	if (refuse_socket_activation(err) < 0 ||
	    load_bundle(args->bundle && *args->bundle ? args->bundle : ".", &bundle, &spec, err) <
		    0)
		return bh_blame_caller(err);
	if (rootless_translate(spec, err) < 0 || rootless_enter(err) < 0)
		return bh_err_result(err);
	config.spec = spec;
	config.bundle = bundle;
	return creation_supervise(creation, call->globals, call->operands[0], &args->caller,
				  &config, err);
}

int creation_run(struct creation *creation, bool keep, struct bh_err *err)
{
	int status = caller_take_foreground(&creation->caller, creation->state, creation->job, err);

	if (status == 0)
		status = supervisor_call(creation->state, "Start", NULL, NULL, NULL, err);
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
