/*
 * Snapshots of a running VM, as its supervisor sees them. A snapshot is a machine file and the
 * layers of memory that it names, all in one folder. Those never change, so snapshots share
 * layers by hard links. They need neither a template nor the guest image that the VM booted from.
 */
#pragma once

#include "base/buffer.h"
#include "vm/snapshot/snapshot.pb-c.h"
#include "vm/vm.h"

/*
 * Stops and continues the guest of a savable VM. Its connections and its disk stay as they are, but
 * the share's session does not: have the agent hold the guest first.
 */
int vm_pause(struct vm *vm, struct bh_err *err);
int vm_resume(struct vm *vm, struct bh_err *err);

/* The names of a snapshot's files, with the machine file first. It starts as { 0 }. */
struct vm_snapshot_files {
	char **names;
	size_t count;
};

void vm_snapshot_files_free(struct vm_snapshot_files *files);

/*
 * Saves a paused VM, with its owner's own state, in a folder. The caller syncs the files. After a
 * failure none of them is left, and the VM can go on. One call may run at a time.
 */
int vm_snapshot_save(struct vm *vm, int dir_fd, const struct bh_buf *owner,
		     struct vm_snapshot_files *out, struct bh_err *err);

/* Says whether a file is a layer that the VM's next snapshot can share, if it still has a name. */
bool vm_snapshot_retains(const struct vm *vm, const char *file);

struct vm_layer {
	Snapshot__Layer *about;
	int fd;
};

/* The layers that a VM's memory is made of. */
struct vm_layers {
	size_t count;
	struct vm_layer items[VM_LAYERS_MAX];
};

void vm_layers_free(struct vm_layers *layers);

struct vm_snapshot {
	Snapshot__Machine *machine;
	enum vm_engine engine;
	int dir_fd;
	struct vm_layers layers;
};

/*
 * Opens a snapshot and checks it, which may read all its memory: see snapshot/layer.h. It fails
 * with EBADMSG if that is damaged, and with ENOTSUP if this release cannot read it.
 */
int vm_snapshot_open(int dir_fd, const char *machine_file, struct vm_snapshot **out,
		     struct bh_err *err);
void vm_snapshot_free(struct vm_snapshot *snapshot);
BH_DEFINE_AUTO(struct vm_snapshot *, vm_snapshot_free)

/* Fails with ENOTSUP and the reason if this engine, on this host, is plainly unable to resume it.
 */
int vm_snapshot_check_host(const struct vm_snapshot *snapshot, enum vm_engine engine,
			   struct bh_err *err);

/*
 * Launches a savable VM from a snapshot, whose sizes replace those in config. The VM is paused:
 * give it its disk, load its devices, resume it, and have its agent attach.
 */
int vm_restore(const struct vm_config *config, const struct vm_snapshot *snapshot, struct vm **out,
	       struct bh_err *err);

/* This is the last step that can refuse a snapshot. The disk may repeat writes that were pending.
 */
int vm_load_devices(struct vm *vm, struct bh_err *err);

/*
 * The first copy of a snapshot records the pages that it uses in its first seconds, for later
 * copies to prefetch. Start that once the guest runs, and update it before ending the guest. Each
 * does nothing for any other VM.
 */
void vm_record_working_set(struct vm *vm);
void vm_update_working_set(struct vm *vm);
