/*
 * Errors in runc's words. Docker, Podman, containerd and CRI-O search an error's text to learn what
 * happened, so the CLI and the shim reword each error once, just before they report it.
 */
#pragma once

#include "base/err.h"

/* runc words one state of a container differently for each of these. */
enum runc_operation {
	RUNC_OTHER,
	RUNC_CREATE, /* also run and restore */
	RUNC_START,
	RUNC_EXEC,
	RUNC_RESUME,
};

/* Rewrites the text of err, as its kind and reason require. Nothing else in it changes. */
void runc_word_error(struct bh_err *err, enum runc_operation operation);
