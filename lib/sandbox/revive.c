/* Starting a sandbox from a snapshot, and what a sandbox that may be saved does differently. */
#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "enforce/trust.h"
#include "oci/names.h"
#include "oci/spec.h"
#include "protocol/vm.h"
#include "resources/saved.h"
#include "sandbox/disk.h"
#include "sandbox/internal.h"
#include "sandbox/kept_modules.h"

#define ENTROPY_SIZE 64
#define UNCLAIMED_EXITS_MAX 32

static int read_saved(struct sandbox *sandbox, struct bh_err *err)
{
	const ProtobufCBinaryData *owner = &sandbox->saving.snapshot->machine->owner;
	Saved__Sandbox *saved = sandbox->saving.saved =
		saved__sandbox__unpack(NULL, owner->len, owner->data);

	if (!saved || !gate_key_load(&sandbox->saving.key, saved) ||
	    (saved->modules && !kept_modules_are_sound(saved->modules)))
		return bh_refuse(err, EBADMSG, "its list of processes is damaged");
	sandbox->saving.modules = bh_take(&saved->modules);
	sandbox->last_number = saved->last_number;
	sandbox->saving.last_event = saved->last_event;
	return 0;
}

static int take_size(struct sandbox *sandbox, const Saved__Size *saved, struct bh_err *err)
{
	struct resources_size size = {
		.boot_vcpus = saved->boot_vcpus,
		.vcpus_max = sandbox->saving.snapshot->machine->vcpus_max,
		.memory = { saved->boot_bytes, saved->max_bytes, saved->ram_bytes,
			    saved->grant_serial, saved->may_ask },
		.limits = saved->limits,
	};

	if (oci_cpu_list_parse(saved->vcpus, &size.vcpus, err) < 0)
		return bh_refuse(err, EBADMSG, "its list of vCPUs is damaged");
	return resources_restore(sandbox->resources, &size, err);
}

static int open_snapshot(struct sandbox *sandbox, const char *machine_file, struct bh_err *err)
{
	const char *folder = sandbox->disk.first_layers->folder;
	bh_auto(bh_closep) int dir_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir_fd < 0)
		return bh_fail(err, errno, "open %s", folder);
	if (vm_snapshot_open(dir_fd, machine_file, &sandbox->saving.snapshot, err) < 0 ||
	    vm_snapshot_check_host(sandbox->saving.snapshot, sandbox->engine, err) < 0 ||
	    read_saved(sandbox, err) < 0)
		return bh_err_result(err);
	return take_size(sandbox, sandbox->saving.saved->size, err);
}

int revive_plan(struct sandbox *sandbox, const struct sandbox_config *config, struct bh_err *err)
{
	struct sandbox_saving *saving = &sandbox->saving;

	saving->savable = config->host_secret;
	if (!saving->savable && !config->snapshot)
		return 0;
	if (!saving->savable || !sandbox->disk.first_layers)
		return bh_refuse(err, EINVAL, "a sandbox that is saved needs a disk and a secret");
	if (config->snapshot) {
		saving->asleep = true;
		if (open_snapshot(sandbox, config->snapshot, err) < 0)
			return bh_wrap(err, "restore its memory");
	} else {
		saving->modules = kept_modules_installed(sandbox->settings);
		if (getrandom(saving->key.salt, SANDBOX_SECRET_SIZE, 0) < 0)
			return bh_fail(err, errno, "get random bytes");
	}
	gate_key_set_secret(&saving->key, config->host_secret);
	return 0;
}

/* Returns a file by which a container trusts the gate, or NULL if it has no need to. */
static Agent__File *trust_file(struct sandbox *sandbox, uint32_t container, enum trust_file which)
{
	bh_guard(&sandbox->parts);
	const Gate__Authority *authority =
		sandbox->network ? network_authority(sandbox->network) : NULL;
	struct bh_buf content = { 0 };
	Agent__File *file;

	if (!authority)
		return NULL;
	trust_read(which, authority, &content);
	file = bh_message_new(&agent__file__descriptor);
	file->container = container;
	file->path = bh_strdup(trust_path(which));
	file->content = (ProtobufCBinaryData){ content.size, content.data };
	return file;
}

int revive_copy_trust(struct container *container, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;

	for (enum trust_file which = 0; sandbox->saving.savable && which < TRUST_FILES; which++) {
		bh_auto(bh_message_freep) Agent__File *file =
			trust_file(sandbox, container->number, which);

		if (file && agent_put_file(sandbox->agent, file, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/* Needs the lock. */
static void recall_process(struct container *container, const Saved__Process *saved)
{
	bh_auto(process_releasep) struct process *process =
		process_enlist(container, saved->number, NULL, NULL);

	process->stdio.stdin_port = saved->stdin_port;
	process->stdio.stdout_port = saved->stdin_port + 1;
	process->stdio.stderr_port = saved->stdin_port + 2;
	process->stdio.has_stderr_port = saved->has_stderr;
	process->terminal = saved->terminal;
	process->owns_group = saved->owns_group;
	process->output_gap = saved->output_gap;
	process->in_guest = process->started = process->restored = true;
	process->detached = !process_is_init(process);
	process->exited = saved->has_status;
	process->status = (int)saved->status;
}

/* Takes the spec. Of the execs that have exited with nobody attached, it keeps the latest. */
static void list_container(struct sandbox *sandbox, const Saved__Container *saved, Oci__Spec *spec)
{
	bh_guard(&sandbox->lock);
	struct container *container =
		container_enlist(sandbox, saved->id, saved->init->number, spec);
	size_t unclaimed = 0;

	container->prepared = container->in_guest = true;
	container->status = saved->paused ? CONTAINER_PAUSED : CONTAINER_RUNNING;
	container->status_before_pause = CONTAINER_RUNNING;
	container->builtin_init = saved->builtin_init;
	recall_process(container, saved->init);
	for (size_t i = 0; i < saved->n_execs; i++)
		unclaimed += saved->execs[i]->has_status;
	for (size_t i = 0; i < saved->n_execs; i++)
		if (!saved->execs[i]->has_status || unclaimed-- <= UNCLAIMED_EXITS_MAX)
			recall_process(container, saved->execs[i]);
}

static int recall_container(struct sandbox *sandbox, const Saved__Container *saved,
			    struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Spec *spec =
		bh_message_copy(saved->main ? sandbox->spec : saved->spec);

	if (spec->root && !spec->root->path) /* its root is on the disk */
		spec->root->path = bh_strdup("disk");
	if (oci_spec_check(spec, err) < 0 ||
	    (!saved->main && enforcer_admit(sandbox->enforcer, spec, err) < 0) ||
	    resources_readmit(sandbox->resources, saved->init->number, spec, err) < 0)
		return bh_err_result(err);
	list_container(sandbox, saved, bh_take(&spec));
	return 0;
}

int revive_start(struct sandbox *sandbox, struct bh_err *err)
{
	const Saved__Sandbox *saved = sandbox->saving.saved;

	if (kept_modules_share(sandbox->saving.modules, sandbox->settings,
			       sandbox->saving.snapshot->dir_fd, sandbox->dir_fd, sandbox->vm,
			       err) < 0)
		return bh_wrap(err, "give its kernel its modules");
	for (size_t i = 0; i < saved->n_containers; i++)
		if (recall_container(sandbox, saved->containers[i], err) < 0)
			return bh_err_result(err);
	return sandbox_set_disk(sandbox, sandbox->disk.first_layers, err)
		       ?: vm_load_devices(sandbox->vm, err);
}

static void add_identity(struct sandbox *sandbox, const Saved__Container *saved,
			 Agent__AttachRequest *request)
{
	Agent__Hostname *hostname;

	for (enum trust_file which = 0; which < TRUST_FILES; which++) {
		Agent__File *file = trust_file(sandbox, saved->init->number, which);

		if (file)
			request->files[request->n_files++] = file;
	}
	if (!saved->main || !sandbox->spec->hostname)
		return;
	hostname = request->hostnames[request->n_hostnames++] =
		bh_message_new(&agent__hostname__descriptor);
	hostname->container = saved->init->number;
	hostname->has_tell_init = hostname->tell_init = saved->builtin_init;
	hostname->name = bh_strdup(sandbox->spec->hostname);
}

/* Notes that the guest keeps a stream. Returns false if we know no process that has it. */
static bool note_stream(struct sandbox *sandbox, uint32_t port, int64_t offset)
{
	bh_guard(&sandbox->lock);

	for (struct process *process = sandbox->processes; process; process = process->next) {
		uint32_t stream = port - process->stdio.stdin_port;

		if (stream == STDIN_FILENO)
			process->input_bytes = offset;
		if (stream <= STDERR_FILENO) {
			process->waiting_streams |= 1u << stream;
			return true;
		}
	}
	return false;
}

/* A connection that is closed at once ends a stream that nobody will ask for. */
static void note_streams(struct sandbox *sandbox, const Agent__Attachment *attachment)
{
	struct bh_err ignored;

	for (size_t i = 0; i < bh_min(attachment->n_ports, (size_t)VSOCK_CONNECTIONS_MAX); i++)
		if (!note_stream(sandbox, attachment->ports[i],
				 i < attachment->n_offsets ? (int64_t)attachment->offsets[i] : -1))
			close(vm_connect_checked(sandbox->vm, attachment->ports[i],
						 AGENT__PORT__PORT_STDIO, &ignored));
}

static int attach(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__AttachRequest *request =
		bh_message_new(&agent__attach_request__descriptor);
	bh_auto(bh_message_freep) Agent__Attachment *attachment = NULL;
	const Saved__Sandbox *saved = sandbox->saving.saved;
	struct host_time now;

	request->entropy = (ProtobufCBinaryData){ ENTROPY_SIZE, bh_alloc(1, ENTROPY_SIZE) };
	if (getrandom(request->entropy.data, ENTROPY_SIZE, 0) != ENTROPY_SIZE)
		return bh_fail(err, errno, "get entropy for the guest");
	request->files = bh_alloc(TRUST_FILES * saved->n_containers + 1, sizeof(void *));
	request->hostnames = bh_alloc(saved->n_containers + 1, sizeof(void *));
	for (size_t i = 0; i < saved->n_containers; i++)
		add_identity(sandbox, saved->containers[i], request);
	request->last_event = sandbox->saving.last_event;
	request->has_debug = request->debug = bh_log_config.level >= BH_LOG_DEBUG;
	now = host_time_now();
	request->realtime_ns = now.real_ns;
	if (agent_attach(sandbox->agent, request, &attachment, err) < 0)
		return bh_err_result(err);
	note_streams(sandbox, attachment);
	return sandbox_follow_clock(sandbox, now, err);
}

static int start_timeout(struct sandbox *sandbox, uint32_t number, uint64_t timeout_ms,
			 struct bh_err *err)
{
	bh_auto(process_releasep) struct process *process = process_find(sandbox, number);

	return process ? timeout_start(process, timeout_ms, err) : 0;
}

/* An exec has the rest of its time. The policy's limit counts anew, as after any start. */
static int start_timeouts(struct sandbox *sandbox, const Saved__Container *saved,
			  struct bh_err *err)
{
	for (size_t i = 0; i < saved->n_execs; i++)
		if (saved->execs[i]->has_timeout_ms &&
		    start_timeout(sandbox, saved->execs[i]->number, saved->execs[i]->timeout_ms,
				  err) < 0)
			return bh_err_result(err);
	return start_timeout(sandbox, saved->init->number,
			     enforcer_timeout_s(sandbox->enforcer) * UINT64_C(1000), err);
}

static int listen_to_guest(struct sandbox *sandbox, struct bh_err *err)
{
	bh_guard(&sandbox->parts);

	return sandbox_check_running(sandbox, err) ?: guest_listen(sandbox, err);
}

/* The containers stay frozen until the attach, so their limits are in force before they run. */
static int wake(struct sandbox *sandbox, struct bh_err *err)
{
	const Saved__Sandbox *saved = sandbox->saving.saved;

	if (vm_resume(sandbox->vm, err) < 0 ||
	    resources_enforce_restored(sandbox->resources, sandbox->vm, sandbox->agent,
				       saved->size->limits, err) < 0 ||
	    attach(sandbox, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < saved->n_containers; i++)
		if (start_timeouts(sandbox, saved->containers[i], err) < 0)
			return bh_err_result(err);
	sandbox->saving.asleep = false;
	vm_record_working_set(sandbox->vm);
	return listen_to_guest(sandbox, err) ?: sandbox_sync_network(sandbox, NULL, err);
}

int sandbox_wake(struct sandbox *sandbox, struct bh_err *err)
{
	struct sandbox_saving *saving = &sandbox->saving;
	int result;

	if (sandbox_check_running(sandbox, err) < 0)
		return bh_err_result(err);
	if (!saving->asleep || atomic_flag_test_and_set(&saving->continued))
		return bh_refuse(err, EBUSY, "the sandbox has no snapshot to go on from");
	result = wake(sandbox, err);
	bh_message_free(bh_take(&saving->saved));
	vm_snapshot_free(bh_take(&saving->snapshot));
	if (result < 0)
		guest_give_up(sandbox, err);
	return result;
}

Sandbox__V1__DetachedExec *process_describe_detached(struct process *process)
{
	bh_guard(&process->container->sandbox->lock);
	Sandbox__V1__DetachedExec *exec;

	if (!process->detached)
		return NULL;
	exec = bh_message_new(&sandbox__v1__detached_exec__descriptor);
	exec->number = process->number;
	exec->terminal = process->terminal;
	exec->has_output_gap = exec->output_gap = process->output_gap;
	exec->has_input_open = exec->input_open =
		(process->waiting_streams >> STDIN_FILENO & 1) && !process->exited;
	exec->has_input_bytes = exec->input_open && process->input_bytes >= 0;
	exec->input_bytes = exec->has_input_bytes ? process->input_bytes : 0;
	return exec;
}

/* Returns whether the process was detached. */
static bool claim(struct process *process)
{
	bh_guard(&process->container->sandbox->lock);
	bool detached = process->detached;

	process->detached = process->output_gap = false;
	return detached;
}

static int open_ended_stream(struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "make a socket for a stream");
	close(pair[1]);
	return pair[0];
}

int process_attach(struct process *process, struct bh_fds *out, struct bh_err *err)
{
	struct sandbox *sandbox = process->container->sandbox;
	bh_auto(bh_fds_close) struct bh_fds streams = { 0 };

	if (!claim(process))
		return bh_refuse(err, EBUSY, "somebody is attached to process %u", process->number);
	while (streams.count < (process->stdio.has_stderr_port ? 3 : 2)) {
		int fd = process->waiting_streams >> streams.count & 1
				 ? vm_connect_checked(sandbox->vm,
						      process->stdio.stdin_port + streams.count,
						      AGENT__PORT__PORT_STDIO, err)
				 : open_ended_stream(err);

		if (fd < 0)
			return guest_explain(sandbox, err);
		streams.fd[streams.count++] = fd;
	}
	if (streams_keep(process, &streams, err) < 0)
		return bh_err_result(err);
	*out = streams;
	streams.count = 0;
	return 0;
}
