#include "runc/state.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "guest/client.h"
#include "json/json.h"
#include "oci/spec.h"
#include "runc/hooks.h"

#define RUNC_RECORD_NAME "state.json"
#define SHARED_NAME "shared"

/* By then a supervisor has given up on a guest that will not let go of a container. */
#define LEAVE_MS (SANDBOX_WRITE_BACK_MS + 2 * AGENT_TIMEOUT_MS)

void state_free(struct state *state)
{
	if (!state)
		return;
	bh_message_free(state->record);
	bh_closep(&state->dir_fd);
	free(state->path);
	free(state);
}

static int open_folder(const char *path, struct state **out, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = bh_new(struct state);

	state->path = bh_strdup(path);
	state->dir_fd = open(state->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (state->dir_fd < 0)
		return bh_fail(err, errno == ENOTDIR ? ENOENT : errno, "open %s", state->path);
	*out = bh_take(&state);
	return 0;
}

int state_open_new(const char *path, const char *id, struct state **out, struct bh_err *err)
{
	State__Record *record;

	if (open_folder(path, out, err) < 0)
		return bh_err_result(err);
	record = (*out)->record = bh_message_new(&state__record__descriptor);
	record->version = STATE_VERSION;
	record->id = bh_strdup(id);
	record->has_created_ns = true;
	record->created_ns = bh_clock_ns(CLOCK_REALTIME);
	return 0;
}

int state_create(const char *root, const char *id, struct state **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", root, id);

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
	if (state_open_new(path, id, out, err) == 0)
		return 0;
	rmdir(path);
	return bh_err_result(err);
}

int state_reload(struct state *state, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Record *record = NULL;

	if (json_load(state->dir_fd, STATE_RECORD_NAME, &state__record__descriptor, 0, &record,
		      err) < 0)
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
	bh_auto(bh_freep) char *path = bh_format("%s/%s", root, id);
	bh_auto(state_freep) struct state *state = NULL;

	if (oci_check_id(id, err) < 0)
		return bh_err_result(err);
	if (open_folder(path, &state, err) < 0 || state_reload(state, err) < 0)
		return err->code == ENOENT ? bh_refuse_because(err, BH_REASON_NO_CONTAINER, ENOENT,
							       "there is no container %s", id)
					   : bh_err_result(err);
	*out = bh_take(&state);
	return 0;
}

bool state_find(const char *root, state_filter *matches, void *context, struct state **out)
{
	bh_auto(bh_close_dirp) DIR *dir = opendir(root);
	struct bh_err ignored; /* it is not a container of ours */

	for (const struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(state_freep) struct state *state = NULL;

		if (state_load(root, entry->d_name, &state, &ignored) == 0 &&
		    matches(state, context)) {
			*out = bh_take(&state);
			return true;
		}
	}
	return false;
}

int state_save_status(struct state *state, enum container_status status, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = NULL;

	free(state->record->status);
	state->record->status = bh_strdup(container_status_name(status));
	text = json_encode(state->record, 0);
	if (bh_replace_file(state->dir_fd, STATE_RECORD_NAME, text, strlen(text), 0600, err) < 0)
		return bh_wrap(err, "save the state in %s", state->path);
	return 0;
}

int state_load_sandbox(const struct state *state, State__Sandbox **out, struct bh_err *err)
{
	const State__Record *record = state->record;

	if (record->version > 1) {
		int result = sandbox_record_load(state->dir_fd, out, err);

		/* A damaged record must not keep the container from being deleted. */
		if (result == -EINVAL)
			bh_warn("%s", err->text);
		return result == -EINVAL ? 0 : result;
	}
	*out = bh_message_new(&state__sandbox__descriptor);
	(*out)->supervisor = bh_message_copy(record->supervisor);
	(*out)->cgroup = bh_message_copy(record->cgroup);
	(*out)->network_path = bh_strdup(record->network_path);
	return 0;
}

enum container_status state_status(const struct state *state)
{
	bh_auto(bh_closep) int pidfd = host_process_find(state->record->standin);

	for (enum container_status i = 0; pidfd != -ESRCH && i < CONTAINER_STOPPED; i++)
		if (bh_streq(state->record->status, container_status_name(i)))
			return i;
	return CONTAINER_STOPPED;
}

char *state_for_hooks(const struct state *state, enum container_status status, pid_t pid)
{
	const State__Record *record = state->record;
	Oci__State document = OCI__STATE__INIT;

	document.oci_version = OCI_VERSION;
	document.id = record->id;
	document.status = (char *)container_status_name(status);
	document.has_pid = pid != 0;
	document.pid = pid;
	document.bundle = record->bundle;
	document.n_annotations = record->n_annotations;
	document.annotations = record->annotations;
	return json_encode(&document, JSON_CAMEL);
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
		struct hook_place place = { record->bundle, -1 };

		if (hook_run(record->poststop[i], input, &place, &err) < 0)
			bh_warn("error running poststop hook #%zu: %s", i, err.text);
	}
}

static int remove_remains(const struct state *state, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *sandbox = NULL;
	struct stat folder;

	if (fstat(state->dir_fd, &folder) == 0 && folder.st_nlink == 0)
		return 0; /* another caller was first, and the id may be in use again */
	if (state_load_sandbox(state, &sandbox, err) < 0 ||
	    sandbox_record_clean(state->dir_fd, sandbox, err) < 0)
		return bh_err_result(err);
	run_poststop_hooks(state);
	return bh_remove_tree(AT_FDCWD, state->path, err);
}

int state_mark_shared(const struct state *state, struct bh_err *err)
{
	int fd = -1;

	if (mkfifoat(state->dir_fd, SHARED_NAME, 0600) == 0 || errno == EEXIST)
		fd = openat(state->dir_fd, SHARED_NAME, O_RDWR | O_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "mark %s", state->path) : fd;
}

/* The read finds the end at once if the FIFO has no writer. */
static void await_leaving(const struct state *state)
{
	bh_auto(bh_closep) int fd =
		openat(state->dir_fd, SHARED_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd >= 0 && read(fd, &(char){ 0 }, 1) < 0)
		bh_wait_fd(fd, POLLIN, LEAVE_MS);
}

int state_stop(const struct state *state, struct bh_err *loss, struct bh_err *err)
{
	bh_auto(bh_message_freep) State__Sandbox *sandbox = NULL;

	/* A supervisor ends once its stand-in has, and takes its VM along. */
	if (host_process_end(state->record->standin, 0, err) < 0)
		return bh_err_result(err);
	await_leaving(state);
	if (state_load_sandbox(state, &sandbox, err) < 0)
		return bh_err_result(err);
	return sandbox_record_stop(state->dir_fd, sandbox, loss, err);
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
	bh_auto(bh_freep) char *path = bh_format("%s/%s", root, id);
	bh_auto(state_freep) struct state *state = NULL;

	if (oci_check_id(id, err) < 0)
		return bh_err_result(err);
	if (state_open_new(path, id, &state, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	if (faccessat(state->dir_fd, RUNC_RECORD_NAME, F_OK, 0) == 0)
		return 0;
	return state_destroy(state, err);
}
