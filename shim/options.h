/* The runtime's options, from the operator's settings of containerd or CRI-O. */
#pragma once

#include "base/err.h"
#include "task.pb-c.h"

/* Starts as { 0 }. */
struct options {
	char *config_path; /* NULL for the usual settings file */
	bool systemd_cgroup;
	bool no_new_keyring;
};

/* any may be NULL. */
int options_parse(const Task__Any *any, struct options *out, struct bh_err *err);

/* Suits bh_auto. */
void options_free(struct options *options);
