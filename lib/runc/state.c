#include "runc/state.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "cgroup/cgroup.h"
#include "json/json.h"
#include "network/network.h"
#include "oci/spec.h"
#include "runc/hooks.h"

#define RECORD_NAME "bulkhead.json"
#define RUNC_RECORD_NAME "state.json"
#define WRITE_BACK_NAME "write-back"

#define SUPERVISOR_GRACE_MS 5000
#define KILL_TIMEOUT_MS 30000

static const char *const status_names[] = { "creating", "created", "running", "paused", "stopped" };

const char *container_status_name(enum container_status status)
{
	return status_names[status];
}

void state_free(struct state *state)
{
	if (!state)
		return;
	bh_message_free(state->record);
	bh_closep(&state->dir_fd);
	free(state->path);
	free(state);
}

static int open_folder(const char *root, const char *id, struct state **out, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = bh_new(struct state);

	state->path = bh_format("%s/%s", root, id);
	state->dir_fd = open(state->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (state->dir_fd < 0)
		return bh_fail(err, errno == ENOTDIR ? ENOENT : errno, "open %s", state->path);
	*out = bh_take(&state);
	return 0;
}

int state_create(const char *root, const char *id, struct state **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", root, id);
	State__Record *record;

	if (oci_check_id(id, err) < 0)
		return bh_err_result(err);
	if (bh_make_dirs(root, 0700, err) < 0)
		return bh_err_result(err);
	if (mkdir(path, 0700) < 0) {
		if (errno == EEXIST)
			return bh_refuse_because(err, BH_REASON_ID_IN_USE, EEXIST,
						 "the id %s is in use", id);
		return bh_fail(err, errno, "mkdir %s", path);
	}
	if (open_folder(root, id, out, err) < 0) {
		rmdir(path);
		return bh_err_result(err);
	}
	record = (*out)->record = bh_message_new(&state__record__descriptor);
	record->version = STATE_VERSION;
	record->id = bh_strdup(id);
	record->has_created_ns = true;
	record->created_ns = bh_clock_ns(CLOCK_REALTIME);
	return 0;
}

int state_reload(struct state *state, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Record *record = NULL;

	if (json_load(state->dir_fd, RECORD_NAME, &state__record__descriptor, 0, &record, err) < 0)
		return bh_wrap(err, "load the state in %s", state->path);
	if (record->version > STATE_VERSION)
		return bh_refuse(err, ENOTSUP,
				 "the state in %s has version %u, and this release reads up to %d",
				 state->path, record->version, STATE_VERSION);
	bh_message_free(state->record);
	state->record = bh_take(&record);
	return 0;
}

int state_load(const char *root, const char *id, struct state **out, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;

	if (oci_check_id(id, err) < 0)
		return bh_err_result(err);
	if (open_folder(root, id, &state, err) < 0 || state_reload(state, err) < 0)
		return err->code == ENOENT ? bh_refuse_because(err, BH_REASON_NO_CONTAINER, ENOENT,
							       "there is no container %s", id)
					   : bh_err_result(err);
	*out = bh_take(&state);
	return 0;
}

int state_save(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = json_encode(state->record, 0);

	if (bh_replace_file(state->dir_fd, RECORD_NAME, text, strlen(text), 0600, err) < 0)
		return bh_wrap(err, "save the state in %s", state->path);
	return 0;
}

int state_save_status(struct state *state, enum container_status status, struct bh_err *err)
{
	free(state->record->status);
	state->record->status = bh_strdup(status_names[status]);
	return state_save(state, err);
}

int state_describe_process(pid_t pid, State__HostProcess **out, struct bh_err *err)
{
	uint64_t start_ticks = 0;
	int result = bh_process_start_time(pid, &start_ticks);

	if (result < 0)
		return bh_fail(err, -result, "read the start time of process %d", pid);
	*out = bh_message_new(&state__host_process__descriptor);
	(*out)->pid = pid;
	(*out)->start_ticks = start_ticks;
	return 0;
}

int state_find_process(const State__HostProcess *process)
{
	return process ? bh_process_find(process->pid, process->start_ticks) : -ESRCH;
}

enum container_status state_status(const struct state *state)
{
	bh_auto(bh_closep) int pidfd = state_find_process(state->record->standin);

	for (size_t i = 0; pidfd != -ESRCH && i < bh_countof(status_names); i++)
		if (bh_streq(state->record->status, status_names[i]))
			return i;
	return CONTAINER_STOPPED;
}

char *state_for_hooks(const struct state *state, enum container_status status, pid_t pid)
{
	const State__Record *record = state->record;
	Oci__State document = OCI__STATE__INIT;

	document.oci_version = OCI_VERSION;
	document.id = record->id;
	document.status = (char *)status_names[status];
	document.has_pid = pid != 0;
	document.pid = pid;
	document.bundle = record->bundle;
	document.n_annotations = record->n_annotations;
	document.annotations = record->annotations;
	return json_encode(&document, JSON_CAMEL);
}

/* Gives it grace_ms to end by itself. */
static int end_process(const State__HostProcess *process, int grace_ms, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = state_find_process(process);
	int result = pidfd;

	if (pidfd == -ESRCH || (pidfd >= 0 && process->pid == getpid()))
		return 0;
	if (pidfd >= 0 && bh_process_await(pidfd, grace_ms) < 0) {
		bh_process_signal(pidfd, SIGKILL);
		result = bh_process_await(pidfd, KILL_TIMEOUT_MS);
	}
	return result < 0 ? bh_fail(err, -result, "end process %d", process->pid) : 0;
}

static void run_poststop_hooks(const struct state *state)
{
	const State__Record *record = state->record;
	bh_auto(bh_freep) char *input = NULL;
	struct bh_err err;

	if (record->n_poststop == 0)
		return;
	input = state_for_hooks(state, CONTAINER_STOPPED, 0);
	for (size_t i = 0; i < record->n_poststop; i++) {
		struct hook_place place = { .cwd = record->bundle, .network_fd = -1 };

		if (hook_run(record->poststop[i], input, &place, &err) < 0)
			bh_warn("error running poststop hook #%zu: %s", i, err.text);
	}
}

static int remove_remains(const struct state *state, struct bh_err *err)
{
	const State__Record *record = state->record;
	struct stat folder;

	if (fstat(state->dir_fd, &folder) == 0 && folder.st_nlink == 0)
		return 0; /* another caller was first, and the id may be in use again */
	if (record->cgroup && cgroup_remove(record->cgroup, err) < 0)
		return bh_wrap(err, "remove the cgroup");
	if (record->network_path)
		network_recover(record->network_path);
	run_poststop_hooks(state);
	return bh_remove_tree(AT_FDCWD, state->path, err);
}

void state_note_write_back(const struct state *state, const char *text)
{
	struct bh_err err;

	if (!text)
		unlinkat(state->dir_fd, WRITE_BACK_NAME, 0);
	else if (bh_replace_file(state->dir_fd, WRITE_BACK_NAME, text, strlen(text), 0600, &err) <
		 0)
		bh_warn("%s", err.text);
}

/* A supervisor that is writing back when its grace ends gets the time that this may take. */
static int end_supervisor(const struct state *state, struct bh_err *err)
{
	const State__HostProcess *supervisor = state->record->supervisor;
	bh_auto(bh_closep) int pidfd = state_find_process(supervisor);
	bool writing = pidfd >= 0 && supervisor->pid != getpid() &&
		       bh_process_await(pidfd, SUPERVISOR_GRACE_MS) < 0 &&
		       faccessat(state->dir_fd, WRITE_BACK_NAME, F_OK, 0) == 0;

	return end_process(supervisor, writing ? STATE_WRITE_BACK_MS : 0, err);
}

int state_stop(const struct state *state, struct bh_err *loss, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf note = { 0 };

	/* A supervisor ends once its stand-in has, and takes its VM along. */
	if (end_process(state->record->standin, 0, err) < 0 || end_supervisor(state, err) < 0)
		return bh_err_result(err);
	if (bh_read_file(state->dir_fd, WRITE_BACK_NAME, sizeof(loss->text), &note, loss) < 0) {
		loss->code = 0;
		return 0;
	}
	bh_err_set(loss, EIO, false, "%s",
		   note.size ? bh_buf_text(&note)
			     : "stores to shared mappings may be lost: the supervisor was killed");
	state_note_write_back(state, NULL);
	return 0;
}

int state_destroy(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_closep) int lock_fd = -1;
	struct bh_err loss;

	if (state_stop(state, &loss, err) < 0)
		return bh_err_result(err);
	if (loss.code)
		bh_warn("%s", loss.text);

	/* A descriptor of its own: dir_fd, and a lock on it, may be shared across a fork. */
	lock_fd = openat(state->dir_fd, ".", O_RDONLY | O_CLOEXEC);
	if (lock_fd >= 0)
		TEMP_FAILURE_RETRY(flock(lock_fd, LOCK_EX));
	return remove_remains(state, err);
}

int state_discard(const char *root, const char *id, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;

	if (oci_check_id(id, err) < 0)
		return bh_err_result(err);
	if (open_folder(root, id, &state, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	if (faccessat(state->dir_fd, RUNC_RECORD_NAME, F_OK, 0) == 0)
		return 0;
	return bh_remove_tree(AT_FDCWD, state->path, err);
}
