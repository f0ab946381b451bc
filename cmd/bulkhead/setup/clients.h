/*
 * Edits each client's configuration so that it names bulkhead. These functions only transform text.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

#define SETUP_SHIM "containerd-shim-bulkhead-v2"
#define SETUP_DOCKER_FILE "/etc/docker/daemon.json"

/* The runtime that a client is to know. */
struct setup_runtime {
	const char *name;
	const char *path;   /* of the program */
	const char *policy; /* the installed policy of all its containers, or NULL */
	bool is_default;
	const char *shim; /* its path, for a Docker that can be told of a shim; or NULL */
};

struct setup_client {
	const char *name;
	const char *file;
	const char *program; /* which of ours it runs */
	const char *then;    /* what makes the change take effect, or NULL */

	/* Appends to out what old must become. old may be empty. */
	int (*merge)(const char *old, const struct setup_runtime *runtime, struct bh_buf *out,
		     struct bh_err *err);
};

/* Returns the client of that name, or NULL. */
const struct setup_client *setup_find_client(const char *name);

/* Returns a shell script that runs these words, and then its own arguments. The caller frees it. */
char *setup_script(const char *const *words, size_t count);

/* The same for the default runtime in a daemon.json, or NULL if that is not bulkhead. */
char *setup_docker_default_script(const char *daemon_json);

/* Returns the path of the pid file of a dockerd with that daemon.json. The caller frees it. */
char *setup_docker_pid_file(const char *daemon_json);
