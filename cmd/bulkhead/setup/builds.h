/*
 * Docker's builds. BuildKit ignores "default-runtime" and runs the program that
 * DOCKER_BUILDKIT_RUNC_COMMAND names or, in releases that lack the variable, the runc in PATH. So
 * both are pointed at a script of that name, which runs the default runtime.
 */
#pragma once

#include "base/err.h"

#define SETUP_DOCKER_DROP_IN "/etc/systemd/system/docker.service.d/50-bulkhead.conf"

/* What covers the builds of one dockerd. All is NULL if its default runtime is not bulkhead. */
struct setup_builds {
	char *folder; /* holds the script and nothing else */
	char *script_path, *script;
	char *environment; /* dockerd's, as NAME=VALUE NAME=VALUE */
	char *drop_in;	   /* the same for systemd */
	char *pid_file;
};

/*
 * Plans the files that cover builds. config is the text of the daemon.json at file. *out needs
 * setup_builds_free even after a failure.
 */
int setup_builds_plan(const char *file, const char *config, struct setup_builds *out,
		      struct bh_err *err);
void setup_builds_free(struct setup_builds *builds);

/* Fails, with the remedy, unless builds run as planned: now, or once dockerd starts. */
int setup_builds_check(const struct setup_builds *builds, const char *drop_in_path,
		       struct bh_err *err);
