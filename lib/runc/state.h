/*
 * A container's folder, ROOT/ID. Its record, and that of a sandbox which was started for it, hold
 * all that is needed to report on the container and to clean up after it, even when its supervisor
 * is gone. runc may keep its own containers in the same root; those are left alone.
 */
#pragma once

#include "base/err.h"
#include "runc/state.pb-c.h"
#include "sandbox/record.h"
#include "sandbox/status.h"

#define STATE_VERSION 2
#define STATE_RECORD_NAME "bulkhead.json"

struct state {
	char *path;
	int dir_fd;
	State__Record *record;
};

/* Claims an id: makes its folder, with a record that is not yet saved. -EEXIST if it is taken. */
int state_create(const char *root, const char *id, struct state **out, struct bh_err *err);

/* Opens a folder that another process has claimed so, with such a record. */
int state_open_new(const char *path, const char *id, struct state **out, struct bh_err *err);

/* -ENOENT if there is no such container of ours. */
int state_load(const char *root, const char *id, struct state **out, struct bh_err *err);

typedef bool state_filter(const struct state *state, void *context);

/* Loads the first container in a root that matches. Returns false if there is none. */
bool state_find(const char *root, state_filter *matches, void *context, struct state **out);

/* Reads the record again. It stays as it was on failure. */
int state_reload(struct state *state, struct bh_err *err);

/* Sets the status and saves the record. */
int state_save_status(struct state *state, enum container_status status, struct bh_err *err);

void state_free(struct state *state);
BH_DEFINE_AUTO(struct state *, state_free)

enum container_status state_status(const struct state *state);

/* Gives the record of the sandbox that was started for it, or NULL. The caller frees it. */
int state_load_sandbox(const struct state *state, State__Sandbox **out, struct bh_err *err);

/* The spec's state document, which hooks read. pid is left out if it is 0. The caller frees it. */
char *state_for_hooks(const struct state *state, enum container_status status, pid_t pid);

/*
 * Marks a container whose sandbox may outlive it. Until the returned descriptor is closed,
 * state_stop waits, since the sandbox's record may be passing to another.
 */
int state_mark_shared(const struct state *state, struct bh_err *err);

/* Ends the recorded processes. If that loses stores to shared mappings, loss->code is not 0. */
int state_stop(const struct state *state, struct bh_err *loss, struct bh_err *err);

/*
 * Ends the recorded processes, removes the cgroup, runs the poststop hooks and removes the folder.
 * It can be repeated after a failure, and several callers may race.
 */
int state_destroy(const struct state *state, struct bh_err *err);

/* Does so for an id whose record was never saved or is damaged, unless it is runc's. */
int state_discard(const char *root, const char *id, struct bh_err *err);
