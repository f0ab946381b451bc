/*
 * A sandbox's record on disk. It names all that the sandbox has on the host, so that any process
 * can stop it and clean up, even after its supervisor was killed.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "sandbox/record.pb-c.h"

#define SANDBOX_RECORD_VERSION 1

/* Sets the version, and saves the record in a folder. */
int sandbox_record_save(int dir_fd, State__Sandbox *record, struct bh_err *err);

/* Sets *out to NULL if the folder has no record. The caller frees it with bh_message_free. */
int sandbox_record_load(int dir_fd, State__Sandbox **out, struct bh_err *err);

/*
 * Waits for a supervisor that is ending, and kills one that takes too long. If stores to shared
 * mappings were lost, loss->code is not 0. record may be NULL.
 */
int sandbox_record_stop(int dir_fd, const State__Sandbox *record, struct bh_err *loss,
			struct bh_err *err);

/* Removes the cgroup, what is left in the network namespace, and the record. record may be NULL. */
int sandbox_record_clean(int dir_fd, const State__Sandbox *record, struct bh_err *err);

/* Loads the folder's record, if it has one, and does both. A loss is logged. */
int sandbox_record_destroy(int dir_fd, struct bh_err *err);

/*
 * A file that a caller may put in the folder, and that the sandbox removes once it has written its
 * disk out. Reporting a failure so takes no space, which may be what the host lacks.
 */
#define SANDBOX_DISK_UNSYNCED "disk-unsynced"

/* How long a kill may spend on writing back the pages of shared mappings. */
#define SANDBOX_WRITE_BACK_MS 30000

/* Tells sandbox_record_stop how that goes: "" while it lasts, then the failure, or NULL for none.
 */
void sandbox_record_note_write_back(int dir_fd, const char *text);

/* Describes a live process, for a record. */
int host_process_describe(pid_t pid, State__HostProcess **out, struct bh_err *err);

/* Returns a pidfd, or -ESRCH if process is NULL or has exited. */
int host_process_find(const State__HostProcess *process);

/* Gives a process grace_ms to end by itself, and then kills it. It spares our own. */
int host_process_end(const State__HostProcess *process, int grace_ms, struct bh_err *err);
