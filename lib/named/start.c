/* Starting a named sandbox from its disk, and from its memory if it has that. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "base/path.h"
#include "base/process.h"
#include "named/named.h"
#include "named/snapshot.h"
#include "named/spec.h"
#include "named/visit.h"
#include "sandbox/record.h"
#include "supervisor/client.h"

/* The space is set aside, since one of them says that the host has none left. */
#define NOTICES_RESERVED_BYTES (32 * BH_KIB)

#define ENDING_TIMEOUT_MS 120000

struct launch {
	const struct named_host *host;
	struct store_entry *sandbox;
	struct named_visit *visit; /* optional */
	uint8_t secret[STORE_SECRET_SIZE];
	Oci__Spec *spec;
	int dir_fd;
	char *dir;
};

static void launch_free(struct launch *launch)
{
	bh_message_free(launch->spec);
	bh_closep(&launch->dir_fd);
	free(launch->dir);
	explicit_bzero(launch->secret, sizeof(launch->secret));
}

static int start_guest(const struct launch *launch, struct bh_err *err)
{
	const Store__Record *record = launch->sandbox->record;
	bh_auto(bh_freep) char *folder = bh_path_of_fd(launch->sandbox->fd);
	bh_auto(bh_closep) int notice_fd =
		openat(launch->dir_fd, NAMED_NOTICES,
		       O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
	Sandbox__V1__Config config = launch->visit ? launch->visit->config
						   : (Sandbox__V1__Config)SANDBOX__V1__CONFIG__INIT;
	Sandbox__V1__Disk disk = SANDBOX__V1__DISK__INIT;

	if (!folder || notice_fd < 0 ||
	    mknodat(launch->dir_fd, SANDBOX_DISK_UNSYNCED, S_IFREG | 0600, 0) < 0)
		return bh_fail(err, errno, "prepare %s", launch->dir);
	fallocate(notice_fd, FALLOC_FL_KEEP_SIZE, 0, NOTICES_RESERVED_BYTES);
	disk.folder = folder;
	disk.layers = record->disk->layers;
	disk.n_layers = record->disk->n_layers;
	config.id = launch->sandbox->name;
	config.dir = launch->dir;
	config.spec = launch->spec;
	config.disk = &disk;
	config.settings_path = (char *)launch->host->settings_path;
	config.engine = (char *)launch->host->engine;
	config.policy = record->sandbox->installed_policy ?: (char *)launch->host->policy;
	config.has_systemd_cgroup = config.systemd_cgroup = launch->host->systemd_cgroup;
	config.extra_policy = record->sandbox->policy;
	config.extra_origin = record->sandbox->policy_origin;
	config.has_host_secret = record->sandbox->n_mounts == 0;
	config.host_secret = (ProtobufCBinaryData){ STORE_SECRET_SIZE, (uint8_t *)launch->secret };
	if (record->memory)
		config.snapshot = record->memory->n_files > 0 ? record->memory->files[0] : "";
	config.has_halves_memory = config.halves_memory = record->sandbox->workspace != NULL;
	config.has_ends_with_caller = config.ends_with_caller = launch->host->ends_with_caller;
	config.has_no_ingress = config.no_ingress = true;
	return supervisor_call_sandbox(
		launch->dir_fd, "Start", &config,
		&(struct bh_fds){ config.temporary ? 2 : 1, { notice_fd, launch->sandbox->fd } },
		NULL, err);
}

static int publish_ports(const struct launch *launch, struct bh_err *err)
{
	const Store__Sandbox *sandbox = launch->sandbox->record->sandbox;
	Sandbox__V1__PublishRequest request = SANDBOX__V1__PUBLISH_REQUEST__INIT;

	for (size_t i = 0; i < sandbox->n_publish; i++) {
		request.ports = sandbox->publish[i];
		if (supervisor_call_sandbox(launch->dir_fd, "Publish", &request, NULL, NULL, err) <
		    0)
			return bh_err_result(err);
	}
	return 0;
}

static int start_container(const struct launch *launch, struct bh_err *err)
{
	bh_auto(supervised_close) struct supervised init = SUPERVISED_NONE;
	Sandbox__V1__CreateRequest request = SANDBOX__V1__CREATE_REQUEST__INIT;
	Sandbox__V1__ContainerRef container = SANDBOX__V1__CONTAINER_REF__INIT;
	Agent__ProcessOptions options = AGENT__PROCESS_OPTIONS__INIT;
	const Store__Workspace *workspace = launch->sandbox->record->sandbox->workspace;

	options.has_builtin = true;
	options.builtin = AGENT__BUILTIN__INIT;
	request.id = container.id = NAMED_CONTAINER;
	request.spec = launch->spec;
	request.bundle = launch->dir;
	request.options = &options;
	request.has_root_on_disk = request.root_on_disk = true;
	request.has_joined_output = request.joined_output = true;
	request.has_essential = request.essential = true;
	request.lower = workspace ? workspace->lower : NULL;
	request.setup = workspace ? workspace->setup : NULL;
	request.journal = launch->visit ? launch->visit->journal : NULL;
	request.has_rootless = request.rootless = geteuid() != 0;
	if (supervisor_create(launch->dir_fd, &request, &init, err) < 0 ||
	    supervisor_call_sandbox(launch->dir_fd, "StartContainer", &container, NULL, NULL, err) <
		    0)
		return bh_err_result(err);
	return supervisor_call_sandbox(launch->dir_fd, "Detach", NULL, NULL, NULL, err);
}

/* The supervisor changes the record, so ours is read again. */
static int wake_guest(const struct launch *launch, struct bh_err *err)
{
	Sandbox__V1__ContainerRef container = SANDBOX__V1__CONTAINER_REF__INIT;
	struct store_entry *sandbox = launch->sandbox;
	struct bh_err second;
	int result;

	container.id = NAMED_CONTAINER;
	result = supervisor_call_sandbox(launch->dir_fd, "Wake", &container,
					 &(struct bh_fds){ 1, { sandbox->fd } }, NULL, err);
	return store_reload(sandbox, result < 0 ? &second : err) < 0 ? bh_err_result(err) : result;
}

static int supervise(const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = supervisor_spawn(launch->dir_fd, launch->sandbox->name, err);
	struct bh_err second;

	if (pidfd < 0)
		return pidfd;
	if (start_guest(launch, err) == 0 &&
	    (!launch->visit || named_visit_announce(launch->visit, launch->dir_fd, err) == 0) &&
	    publish_ports(launch, err) == 0 &&
	    (launch->sandbox->record->memory ? wake_guest : start_container)(launch, err) == 0)
		return 0;
	if (supervisor_stop(launch->dir_fd, &second) == 0)
		bh_process_reap(pidfd);
	else
		bh_info("%s", second.text);
	return bh_err_result(err);
}

static int check_record(const struct named_host *host, const struct store_entry *entry,
			struct bh_err *err)
{
	const Store__Sandbox *sandbox = entry->record->sandbox;

	if (!sandbox || !sandbox->policy)
		return bh_refuse(err, EBADMSG, "its record has no policy");
	if (sandbox->installed_policy && host->policy &&
	    !bh_streq(sandbox->installed_policy, host->policy))
		return bh_refuse(err, EINVAL,
				 "it was created under the policy \"%s\", and keeps that",
				 sandbox->installed_policy);
	return 0;
}

/* A supervisor takes a moment to end, as it does when the command that started it is killed. */
static bool is_ending(const struct store_entry *sandbox)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);
	struct bh_err err;
	int result = supervisor_ask(dir_fd, "Describe", NULL, ENDING_TIMEOUT_MS, NULL, &err);

	return result == -ESRCH || (result < 0 && err.kind == BH_ERR_GUEST_FAILED);
}

int named_start_visited(const struct named_host *host, struct store_entry *sandbox,
			struct named_visit *visit, struct bh_err *err)
{
	bh_auto(launch_free) struct launch launch = { host, sandbox, visit, .dir_fd = -1 };
	enum named_state state = named_state(sandbox);

	if (state == NAMED_RUNNING && !is_ending(sandbox))
		return 0;
	/* What must be protected in a workspace, and what has changed there, only a visit finds
	 * out. */
	if (!visit && sandbox->record->sandbox && sandbox->record->sandbox->workspace)
		return bh_refuse(
			err, ENOTSUP,
			"it has a workspace, so it runs only while a command does: use bulkhead do --name %s, or bulkhead sandbox exec %s",
			sandbox->name, sandbox->name);
	/* Either call cleans up after a supervisor that was killed. */
	if (check_record(host, sandbox, err) < 0 ||
	    (state == NAMED_PAUSED ? named_end_processes(sandbox, 0, err)
				   : named_stop_locked(sandbox, 0, err)) < 0 ||
	    store_secret(host->store, launch.secret, err) < 0 ||
	    named_spec(sandbox->name, sandbox->record, &launch.spec, err) < 0)
		return bh_err_result(err);
	launch.dir_fd = store_make_run_folder(sandbox, err);
	if (launch.dir_fd < 0)
		return launch.dir_fd;
	launch.dir = bh_path_of_fd(launch.dir_fd);
	return launch.dir ? supervise(&launch, err) : bh_fail(err, errno, "find its folder");
}

int named_start_locked(const struct named_host *host, struct store_entry *sandbox,
		       struct bh_err *err)
{
	return named_start_visited(host, sandbox, NULL, err);
}

int named_start(const struct named_host *host, const char *name, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &sandbox, err) < 0)
		return bh_err_result(err);
	if (named_state(sandbox) == NAMED_PAUSED)
		return named_resume_locked(host, sandbox, err);
	return named_start_locked(host, sandbox, err) < 0 ? bh_wrap(err, "start %s", name) : 0;
}
