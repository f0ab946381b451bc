#include "saving.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "sandbox/snapshot.h"
#include "store/store.h"

static int borrow_entry(struct ttrpc_call *call, struct store_entry **out, struct bh_err *err)
{
	if (ttrpc_fds(call)->count != 1)
		return bh_refuse(err, EINVAL, "the request must come with the sandbox's folder");
	return store_borrow(bh_take_fd(&ttrpc_fds(call)->fd[0]), out, err);
}

/* A save that fails may have replaced the record all the same. */
static int commit_pause(void *context, const struct vm_snapshot_files *files, struct bh_err *err)
{
	struct store_entry *entry = context;
	Store__Record *record = entry->record;
	struct bh_err second;

	store_set_memory(record, files->names, files->count);
	store_retain(record, NULL, 0);
	if (store_save(entry, err) == 0)
		return 0;
	store_set_memory(record, NULL, 0);
	if (store_save(entry, &second) < 0)
		bh_warn("%s", second.text);
	return bh_err_result(err);
}

static void list_retained(const struct sandbox *sandbox, char *const *names, size_t count,
			  struct vm_snapshot_files *out)
{
	for (size_t i = 0; i < count; i++)
		if (sandbox_retains(sandbox, names[i]))
			bh_strings_add(&out->names, &out->count, names[i]);
}

int saving_save(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct sandbox *sandbox = ((struct supervisor *)ttrpc_context(call))->sandbox;
	bh_auto(vm_snapshot_files_free) struct vm_snapshot_files files = { 0 }, retained = { 0 };
	Sandbox__V1__SavedFiles reply = SANDBOX__V1__SAVED_FILES__INIT;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	const Sandbox__V1__SaveRequest *request = message;
	struct save_config config = { request->disk, request->pause ? commit_pause : NULL };

	if (borrow_entry(call, &entry, err) < 0)
		return bh_err_result(err);
	config.context = entry;
	if ((request->disk_only ? sandbox_save_disk(sandbox, request->disk, err)
				: sandbox_save(sandbox, &config, &files, err)) < 0)
		return bh_err_result(err);
	list_retained(sandbox, files.names, files.count, &retained);
	reply.names = files.names;
	reply.n_names = files.count;
	reply.retained = retained.names;
	reply.n_retained = retained.count;
	return ttrpc_reply(call, &reply);
}

int saving_pause(struct sandbox *sandbox, int fd, char *folder, struct bh_err *err)
{
	bh_auto(vm_snapshot_files_free) struct vm_snapshot_files files = { 0 };
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	Sandbox__V1__Disk disk = SANDBOX__V1__DISK__INIT;
	struct save_config config = { &disk, commit_pause };

	if (store_borrow(fcntl(fd, F_DUPFD_CLOEXEC, 0), &entry, err) < 0)
		return bh_err_result(err);
	disk.folder = folder;
	disk.layers = entry->record->disk->layers;
	disk.n_layers = entry->record->disk->n_layers;
	config.context = entry;
	return sandbox_save(sandbox, &config, &files, err);
}

static int spend_memory(const struct sandbox *sandbox, struct store_entry *entry,
			struct bh_err *err)
{
	bh_auto(vm_snapshot_files_free) struct vm_snapshot_files retained = { 0 };
	Store__Record *record = entry->record;

	if (!record->memory)
		return bh_refuse(err, EINVAL, "the sandbox's record has no memory");
	list_retained(sandbox, record->memory->files, record->memory->n_files, &retained);
	store_retain(record, retained.names, retained.count);
	store_set_memory(record, NULL, 0);
	return store_save(entry, err);
}

int saving_wake(struct ttrpc_call *call, struct bh_err *err)
{
	struct supervisor *supervisor = ttrpc_context(call);
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	if (borrow_entry(call, &entry, err) < 0 || supervisor_detach(supervisor, err) < 0)
		return bh_err_result(err);
	if (spend_memory(supervisor->sandbox, entry, err) == 0 &&
	    sandbox_wake(supervisor->sandbox, err) == 0)
		return 0;
	supervisor_close(supervisor);
	return bh_err_result(err);
}
