#include "named/snapshot.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "base/path.h"
#include "disk/stack.h"
#include "supervisor/client.h"

/* A sandbox at one instant. The files are in its folder, for as long as its lock is held. */
struct instant {
	struct store_entry *sandbox;
	size_t disk_layers;    /* the first of its record's */
	Store__Memory *memory; /* or NULL */
	Sandbox__V1__SavedFiles
		*saved; /* if the memory is new, so that the record does not name it */
};

static int refuse_mounts(const struct store_entry *sandbox, const char *remedy, struct bh_err *err)
{
	const Store__Sandbox *settings = sandbox->record->sandbox;

	if (!settings || settings->n_mounts == 0)
		return 0;
	return bh_refuse(err, ENOTSUP,
			 "its memory cannot be saved, because it has the host's %s mounted: %s",
			 settings->mounts[0]->source, remedy);
}

/* Calls the supervisor about the record's disk. The lock goes along, and so outlasts our death. */
static int call_with_disk(const struct store_entry *sandbox, const char *method,
			  const Sandbox__V1__SaveRequest *request, void *reply, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = store_open_run_folder(sandbox);
	bh_auto(bh_freep) char *folder = bh_path_of_fd(sandbox->fd);
	Sandbox__V1__Disk disk = SANDBOX__V1__DISK__INIT;
	Sandbox__V1__SaveRequest whole;

	if (dir_fd < 0 || !folder)
		return bh_fail(err, dir_fd < 0 ? -dir_fd : errno, "open its folder");
	disk.folder = folder;
	disk.layers = sandbox->record->disk->layers;
	disk.n_layers = sandbox->record->disk->n_layers;
	if (request) {
		whole = *request;
		whole.disk = &disk;
	}
	return supervisor_call_sandbox(dir_fd, method, request ? (void *)&whole : &disk,
				       &(struct bh_fds){ 1, { sandbox->fd } }, reply, err);
}

int named_pause(const struct named_host *host, const char *name, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;
	Sandbox__V1__SaveRequest request = SANDBOX__V1__SAVE_REQUEST__INIT;
	enum named_state state;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &sandbox, err) < 0)
		return bh_err_result(err);
	state = named_state(sandbox);
	if (state == NAMED_STOPPED)
		return bh_refuse_because(
			err, BH_REASON_STOPPED, EBUSY,
			"the sandbox \"%s\" is stopped, so there is nothing to pause", name);
	request.has_pause = request.pause = true;
	if (state == NAMED_RUNNING && (refuse_mounts(sandbox, "stop it instead", err) < 0 ||
				       call_with_disk(sandbox, "Save", &request, NULL, err) < 0))
		return bh_wrap(err, "pause %s", name);
	if (named_end_processes(sandbox, 0, err) < 0)
		return bh_wrap(err, "pause %s", name);
	named_trim_disk(sandbox);
	return 0;
}

void named_advise(struct bh_err *err, const char *advice)
{
	size_t length =
		bh_min(strlen(err->text), sizeof(err->text) - strlen(advice) - sizeof("; "));

	if (err->code == EBADMSG || err->code == ENOTSUP || err->code == ENODEV ||
	    err->kind == BH_ERR_GUEST_FAILED)
		snprintf(err->text + length, sizeof(err->text) - length, "; %s", advice);
}

int named_resume_locked(const struct named_host *host, struct store_entry *sandbox,
			struct bh_err *err)
{
	if (named_state(sandbox) != NAMED_PAUSED || named_start_locked(host, sandbox, err) == 0)
		return 0;
	named_advise(
		err,
		"bulkhead sandbox stop and then start run it from its disk, without its processes");
	return bh_wrap(err, "resume %s", sandbox->name);
}

int named_resume(const struct named_host *host, const char *name, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &sandbox, err) < 0)
		return bh_err_result(err);
	if (named_state(sandbox) == NAMED_STOPPED)
		return bh_refuse_because(
			err, BH_REASON_STOPPED, EBUSY,
			"the sandbox \"%s\" is stopped: run bulkhead sandbox start %s", name, name);
	return named_resume_locked(host, sandbox, err);
}

static void replace_run(Store__Disk *disk, struct disk_run run, char *name)
{
	char **first = &disk->layers[run.first];

	for (size_t i = 0; i < run.count; i++)
		free(first[i]);
	*first = name;
	memmove(first + 1, first + run.count,
		(disk->n_layers - run.first - run.count) * sizeof(*first));
	disk->n_layers -= run.count - 1;
}

/* After an attempt that was cut short, the guest may still write to a layer beneath the top. */
static int merge_layers(struct store_entry *sandbox, bool running, struct bh_err *err)
{
	Store__Disk *disk = sandbox->record->disk;
	const struct disk_stack stack = { sandbox->fd, disk->layers, disk->n_layers };
	bh_auto(bh_freep) char *name = store_new_file_name("disk");
	bh_auto(bh_closep) int fd = -1;
	struct disk_run run = { 0 };

	if (disk_stack_plan_merge(&stack, &run, err) < 0)
		return bh_err_result(err);
	if (run.count == 0)
		return 0;
	if (running && call_with_disk(sandbox, "SetDisk", NULL, NULL, err) < 0)
		return bh_err_result(err);
	fd = store_open_file(sandbox, name, O_RDWR | O_CREAT | O_EXCL, err);
	if (fd < 0 || disk_stack_merge(&stack, run, fd, err) < 0)
		return bh_wrap(err, "merge layers of the disk");
	replace_run(disk, run, bh_take(&name));
	return 0;
}

static Store__Memory *new_memory(char *const *files, size_t count)
{
	Store__Memory *memory = bh_message_new(&store__memory__descriptor);

	for (size_t i = 0; i < count; i++)
		bh_strings_add(&memory->files, &memory->n_files, files[i]);
	return memory;
}

static int save_running(struct instant *instant, bool disk_only, struct bh_err *err)
{
	Sandbox__V1__SaveRequest request = SANDBOX__V1__SAVE_REQUEST__INIT;

	request.has_disk_only = request.disk_only = disk_only;
	if (call_with_disk(instant->sandbox, "Save", &request, disk_only ? NULL : &instant->saved,
			   err) < 0)
		return bh_err_result(err);
	if (instant->saved)
		instant->memory = new_memory(instant->saved->names, instant->saved->n_names);
	return 0;
}

/* The record names the new top before the guest writes to it, so a crash loses no synced data. */
static int capture(const struct named_host *host, const char *name, bool disk_only,
		   struct instant *out, struct bh_err *err)
{
	struct store_entry *sandbox;
	bool running;

	if (store_get(host->store, STORE_SANDBOX, name, STORE_EXCLUSIVE, &out->sandbox, err) < 0)
		return bh_err_result(err);
	sandbox = out->sandbox;
	running = named_state(sandbox) == NAMED_RUNNING;
	if (running ? !disk_only && refuse_mounts(sandbox, "use --disk-only", err) < 0
		    : named_end_processes(sandbox, 0, err) < 0)
		return bh_err_result(err);
	if (merge_layers(sandbox, running, err) < 0 ||
	    named_add_layer(sandbox, sandbox->record->disk->size_bytes, err) < 0 ||
	    store_save(sandbox, err) < 0)
		return bh_err_result(err);
	out->disk_layers = sandbox->record->disk->n_layers - 1;
	if (running)
		return save_running(out, disk_only, err);
	out->memory = disk_only ? NULL : bh_message_copy(sandbox->record->memory);
	return 0;
}

/* The guest's next snapshot starts from these layers, so its record keeps them. */
static void instant_end(struct instant *instant)
{
	struct bh_err err;

	if (instant->saved) {
		store_retain(instant->sandbox->record, instant->saved->retained,
			     instant->saved->n_retained);
		if (store_save(instant->sandbox, &err) < 0)
			bh_warn("%s", err.text);
	} else if (instant->sandbox) {
		store_sweep(instant->sandbox); /* a failure may have left half a merged layer */
	}
	bh_message_free(bh_take(&instant->saved));
	bh_message_free(bh_take(&instant->memory));
	store_entry_free(bh_take(&instant->sandbox));
}

static int copy_instant(const struct instant *instant, struct store_entry *draft,
			struct bh_err *err)
{
	const Store__Record *from = instant->sandbox->record;
	const Store__Memory *memory = instant->memory;
	Store__Record *to = draft->record;

	bh_message_free(to->defaults);
	to->defaults = bh_message_copy(from->defaults);
	to->digest = bh_strdup(from->digest);
	to->memory = bh_message_copy(memory);
	to->disk->has_size_bytes = true;
	to->disk->size_bytes = from->disk->size_bytes;
	for (size_t i = 0; i < instant->disk_layers; i++)
		bh_strings_add(&to->disk->layers, &to->disk->n_layers, from->disk->layers[i]);
	if (store_link(instant->sandbox, draft, to->disk->layers, to->disk->n_layers, err) < 0)
		return bh_err_result(err);
	return memory ? store_link(instant->sandbox, draft, memory->files, memory->n_files, err)
		      : 0;
}

/* A name that is taken fails at the commit too, but only after the work. */
static int draft_new(const struct named_host *host, enum store_kind kind, const char *name,
		     struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *existing = NULL;

	if (store_get(host->store, kind, name, STORE_UNLOCKED, &existing, err) == 0)
		return bh_refuse(err, EEXIST, "the %s \"%s\" exists already",
				 kind == STORE_IMAGE ? "image" : "sandbox", name);
	return store_draft(host->store, kind, name, out, err);
}

/* A sandbox of `bulkhead do` cannot start by itself, and its disk may lie on the host's files. */
static int check_can_copy(const struct store_entry *sandbox, enum store_kind kind,
			  struct bh_err *err)
{
	const Store__Sandbox *described = sandbox->record->sandbox;

	if (!described || !described->workspace)
		return 0;
	if (described->workspace->lower)
		return bh_refuse(
			err, ENOTSUP,
			"its disk holds only its changes to the host's programs: make it with bulkhead do --image");
	if (kind == STORE_SANDBOX)
		return bh_refuse(
			err, ENOTSUP,
			"it has a workspace: use bulkhead sandbox snapshot --disk-only, and then bulkhead do --image");
	return 0;
}

int named_fill_snapshot(const struct named_host *host, const char *name, struct store_entry *draft,
			bool disk_only, struct bh_err *err)
{
	bh_auto(instant_end) struct instant instant = { 0 };

	if (capture(host, name, disk_only, &instant, err) < 0 ||
	    check_can_copy(instant.sandbox, STORE_IMAGE, err) < 0 ||
	    copy_instant(&instant, draft, err) < 0)
		return bh_err_result(err);
	draft->record->source = bh_format("sandbox:%s", name);
	draft->record->sandbox = bh_message_new(&store__sandbox__descriptor);
	return 0;
}

int named_snapshot(const struct named_host *host, const char *name, const char *image,
		   bool disk_only, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	if (draft_new(host, STORE_IMAGE, image, &draft, err) < 0 ||
	    named_fill_snapshot(host, name, draft, disk_only, err) < 0 ||
	    store_commit(draft, false, err) < 0)
		return bh_wrap(err, "snapshot %s", name);
	return 0;
}

struct drafts {
	struct store_entry **items;
	size_t count;
};

static void drafts_free(struct drafts *drafts)
{
	while (drafts->count > 0)
		store_entry_free(drafts->items[--drafts->count]);
	free(drafts->items);
}

static int draft_children(const struct named_host *host, char *const *names, struct drafts *out,
			  struct bh_err *err)
{
	for (size_t i = 0; i < out->count; i++) {
		for (size_t earlier = 0; earlier < i; earlier++)
			if (bh_streq(names[earlier], names[i]))
				return bh_refuse(err, EINVAL, "the name \"%s\" is given twice",
						 names[i]);
		if (draft_new(host, STORE_SANDBOX, names[i], &out->items[i], err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/* Only one sandbox can have a port of the host's. */
static int fill_child(const struct instant *instant, struct store_entry *child, struct bh_err *err)
{
	const Store__Record *parent = instant->sandbox->record;
	Store__Record *record = child->record;

	record->source = bh_strdup(parent->source);
	record->sandbox = bh_message_copy(parent->sandbox);
	while (record->sandbox && record->sandbox->n_publish > 0)
		free(record->sandbox->publish[--record->sandbox->n_publish]);
	return copy_instant(instant, child, err)
		       ?: named_add_layer(child, parent->disk->size_bytes, err);
}

int named_fill_forks(const struct named_host *host, const char *name,
		     struct store_entry *const *drafts, size_t count, bool disk_only,
		     struct bh_err *err)
{
	bh_auto(instant_end) struct instant instant = { 0 };
	int result = capture(host, name, disk_only, &instant, err)
			     ?: check_can_copy(instant.sandbox, STORE_SANDBOX, err);

	for (size_t i = 0; i < count && result == 0; i++)
		result = fill_child(&instant, drafts[i], err);
	return result;
}

int named_fork(const struct named_host *host, const char *name, char *const *children, size_t count,
	       bool disk_only, struct bh_err *err)
{
	bh_auto(drafts_free) struct drafts drafts = { bh_alloc(count + 1, sizeof(void *)), count };
	int result = draft_children(host, children, &drafts, err)
			     ?: named_fill_forks(host, name, drafts.items, count, disk_only, err);

	for (size_t i = 0; i < count && result == 0; i++) {
		if (named_commit_and_start(host, drafts.items[i], err) < 0)
			result = bh_wrap(err, "start %s", children[i]);
		store_entry_free(bh_take(&drafts.items[i]));
	}
	return result < 0 ? bh_wrap(err, "fork %s", name) : 0;
}
