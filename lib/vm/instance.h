/* A VM beneath the template cache: booted, or resumed from files that the caller chose. */
#pragma once

#include "disk/loan.h"
#include "protocol/vm_control.h"
#include "vm/reaper.h"
#include "vm/snapshot/working_set.h"

struct template_files {
	int memory_fd;
	int state_fd;
	int pages_fd;
};

#define TEMPLATE_FILES_NONE ((struct template_files){ -1, -1, -1 })

static inline void template_files_close(struct template_files *files)
{
	bh_closep(&files->memory_fd);
	bh_closep(&files->state_fd);
	bh_closep(&files->pages_fd);
}

#define VM_CALL_TIMEOUT_MS 30000

struct vm {
	struct reaper *_Atomic reaper;
	struct fallback *fallback; /* NULL unless vm_launch found a template */
	int control_fd;
	int mount_namespace_fd;
	int share_fd;
	struct vm_config config; /* without what it points to */
	struct vm_layers layers; /* those that its memory is mapped from */
	uint32_t agent_protocol;
	uint32_t rpc_port; /* the host's */
	struct disk_loans disk_loans;

	pthread_mutex_t call_lock; /* one request at a time awaits its reply */
	uint32_t serial;
	struct working_set_recorder recorder;
};

/*
 * Starts a clone of a template, or with from NULL a guest that boots. The files stay the caller's.
 */
int vm_spawn(const struct vm_config *config, const struct template_files *from, struct vm **out,
	     struct bh_err *err);

/* Boots a guest in the share of a VM that has ended. The result has no share of its own. */
int vm_respawn(const struct vm_config *config, const struct vm *ended, struct vm **out,
	       struct bh_err *err);

/* Launches a VM that is paused where a snapshot was taken. */
int vm_spawn_restored(const struct vm_config *config, const struct vm_snapshot *snapshot,
		      struct vm **out, struct bh_err *err);

/* Adds the descriptors of a snapshot's state and layers to a launch. */
int vm_snapshot_lend(const struct vm_snapshot *snapshot, struct launch *launch, struct bh_err *err);

/* Makes a request in its turn. With a timeout of 0 there is no reply. */
int vm_call(struct vm *vm, struct control_request *request, const struct bh_fds *fds,
	    int timeout_ms, struct bh_err *err);

/* Only sends a request. */
int vm_send(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
	    struct bh_err *err);

/* Sends a request, and awaits its reply if it has a serial, for which it needs the call lock. */
int vm_deliver(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
	       int timeout_ms, struct bh_err *err);

int vm_boot_timeout_ms(const struct vm_config *config);

/*
 * These return how long a clone may be silent, and what is left of that. Waiting for a CPU does not
 * count.
 */
int vm_clone_timeout_ms(const struct vm_config *config);
int vm_clone_time_left_ms(struct vm *vm, const struct vm_config *config, int64_t began_ms);

/* Fails with the message for a clone that has used that up. */
int vm_fail_clone_timeout(const struct vm_config *config, struct bh_err *err);

/* Stops the guest for good, and writes it to empty files. */
int vm_save(struct vm *vm, const struct template_files *to, int timeout_ms, struct bh_err *err);

/* Appends a list of the pages that a clone with for_template has needed so far. */
int vm_list_pages(struct vm *vm, int fd, struct bh_err *err);

/* Replaces err with how the VM ended and the end of its log, if it has ended or is about to. */
int vm_explain_failure(struct vm *vm, struct bh_err *err);

/*
 * Returns the program that a QEMU engine runs: configured, or else the first found in the usual
 * places.
 */
const char *vm_find_qemu(const char *configured, struct bh_err *err);
