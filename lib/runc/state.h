/*
 * A container's folder, ROOT/ID. Its record holds all that is needed to report on the container
 * and to clean up after it, even when its supervisor is gone. runc may keep its own containers in
 * the same root; those are left alone.
 */
#pragma once

#include "base/err.h"
#include "runc/state.pb-c.h"

#define STATE_VERSION 1

enum container_status {
	CONTAINER_CREATING,
	CONTAINER_CREATED,
	CONTAINER_RUNNING,
	CONTAINER_PAUSED,
	CONTAINER_STOPPED,
};

const char *container_status_name(enum container_status status);

struct state {
	char *path;
	int dir_fd;
	State__Record *record;
};

/* Claims an id: makes its folder, with a record that is not yet saved. -EEXIST if it is taken. */
int state_create(const char *root, const char *id, struct state **out, struct bh_err *err);

/* -ENOENT if there is no such container of ours. */
int state_load(const char *root, const char *id, struct state **out, struct bh_err *err);

/* Reads the record again. It stays as it was on failure. */
int state_reload(struct state *state, struct bh_err *err);

int state_save(const struct state *state, struct bh_err *err);
int state_save_status(struct state *state, enum container_status status, struct bh_err *err);

void state_free(struct state *state);
BH_DEFINE_AUTO(struct state *, state_free)

enum container_status state_status(const struct state *state);

/* A new description of a live process, for the record. */
int state_describe_process(pid_t pid, State__HostProcess **out, struct bh_err *err);

/* Returns a pidfd, or -ESRCH if process is NULL or has exited. */
int state_find_process(const State__HostProcess *process);

/* The spec's state document, which hooks read. pid is left out if it is 0. The caller frees it. */
char *state_for_hooks(const struct state *state, enum container_status status, pid_t pid);

/* How long a kill may spend on writing back the pages of shared mappings. */
#define STATE_WRITE_BACK_MS 30000

/* Tells state_stop how that goes: "" while it lasts, and then the failure, or NULL for none. */
void state_note_write_back(const struct state *state, const char *text);

/* Ends the recorded processes. If that loses stores to shared mappings, loss->code is not 0. */
int state_stop(const struct state *state, struct bh_err *loss, struct bh_err *err);

/*
 * Ends the recorded processes, removes the cgroup, runs the poststop hooks and removes the folder.
 * It can be repeated after a failure, and several callers may race.
 */
int state_destroy(const struct state *state, struct bh_err *err);

/* Removes the folder of an id whose record was never saved or is damaged, unless it is runc's. */
int state_discard(const char *root, const char *id, struct bh_err *err);
