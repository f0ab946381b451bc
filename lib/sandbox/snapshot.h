/*
 * Snapshots of a savable sandbox: its memory and its disk, from one instant. A sandbox starts from
 * one if sandbox_config names it. The files lie in the folder of the disk. Every call may block.
 */
#pragma once

#include "protocol/sandbox.pb-c.h"
#include "sandbox/process.h"
#include "sandbox/sandbox.h"
#include "vm/snapshot/snapshot.h"

struct save_config {
	/* The layers on which the guest goes on. All beneath their top are of that instant. */
	const Sandbox__V1__Disk *disk;

	/*
	 * If this is set, it is called while the guest is still stopped, and its success ends the
	 * sandbox without a write to the disk. The top layer is then of that instant too.
	 */
	int (*commit)(void *context, const struct vm_snapshot_files *files, struct bh_err *err);
	void *context;
};

/* Unless a commit has succeeded, the sandbox runs on. The caller syncs the files. */
int sandbox_save(struct sandbox *sandbox, const struct save_config *config,
		 struct vm_snapshot_files *out, struct bh_err *err);

/* Has the guest sync its files, and goes on with a new top layer. Any sandbox with a disk can. */
int sandbox_save_disk(struct sandbox *sandbox, const Sandbox__V1__Disk *disk, struct bh_err *err);

/* Says whether the next snapshot is cheaper if this file of the last one is kept. */
bool sandbox_retains(const struct sandbox *sandbox, const char *file);

/*
 * Lets a sandbox that has started from a snapshot run. Nothing has been written to its disk before
 * this. Its containers are running again afterwards, and their execs are detached.
 */
int sandbox_wake(struct sandbox *sandbox, struct bh_err *err);

/* Returns NULL unless the process is an exec of a restored guest, whose streams nobody has taken.
 */
Sandbox__V1__DetachedExec *process_describe_detached(struct process *process);

/*
 * Connects the streams of a detached exec, as process_open_streams does. The caller becomes its
 * owner, and removes it in the end.
 */
int process_attach(struct process *process, struct bh_fds *out, struct bh_err *err);
