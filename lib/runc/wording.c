#include "runc/wording.h"

#include <stdio.h>

#define NOT_RUNNING "container not running"
#define NOT_PAUSED "container not paused"

/* The sentence for a reason in an operation. A gap is filled from the row of RUNC_OTHER. */
static const char *const sentences[][BH_REASON_COUNT] = {
	[RUNC_OTHER] = {
		[BH_REASON_NO_CONTAINER] = "container does not exist",
		[BH_REASON_ID_IN_USE] = "container with given ID already exists",
		[BH_REASON_CREATING] = NOT_RUNNING,
		[BH_REASON_PAUSED] = NOT_RUNNING,
		[BH_REASON_STOPPED] = NOT_RUNNING,
	},
	[RUNC_START] = {
		[BH_REASON_CREATING] = "cannot start a container in the creating state",
		[BH_REASON_RUNNING] = "cannot start an already running container",
		[BH_REASON_PAUSED] = "cannot start a container in the paused state",
		[BH_REASON_STOPPED] = "cannot start a container that has stopped",
	},
	[RUNC_EXEC] = {
		[BH_REASON_CREATING] = "cannot exec in a creating container",
		[BH_REASON_PAUSED] =
			"cannot exec in a paused container (use --ignore-paused to override)",
		[BH_REASON_STOPPED] = "cannot exec in a stopped container",
	},
	[RUNC_RESUME] = {
		[BH_REASON_CREATING] = NOT_PAUSED,
		[BH_REASON_CREATED] = NOT_PAUSED,
		[BH_REASON_RUNNING] = NOT_PAUSED,
		[BH_REASON_STOPPED] = NOT_PAUSED,
	},
};

/*
 * Docker and Podman exit with 126 or 127 if one of these phrases stands anywhere in the error of a
 * process that did not start. No synonym is longer than its phrase.
 */
static const struct {
	const char *phrase, *synonym;
} reserved[] = {
	{ "no such file or directory", "it is missing" },
	{ "not a directory", "not a folder" },
	{ "is a directory", "is a folder" },
	{ "permission denied", "access refused" },
	{ "operation not permitted", "not allowed" },
};

/*
 * Replaces every reserved phrase with its synonym. The whole text is escaped, and not just the
 * errno's description, because it may quote the guest's log, QEMU or systemd.
 */
static void escape_reserved(char *text)
{
	for (size_t i = 0; i < bh_countof(reserved); i++) {
		size_t old_size = strlen(reserved[i].phrase),
		       new_size = strlen(reserved[i].synonym);
		char *found;

		while ((found = strcasestr(text, reserved[i].phrase))) {
			memmove(found + new_size, found + old_size, strlen(found + old_size) + 1);
			memcpy(found, reserved[i].synonym, new_size);
		}
	}
}

void runc_word_error(struct bh_err *err, enum runc_operation operation)
{
	const char *sentence =
		sentences[operation][err->reason] ?: sentences[RUNC_OTHER][err->reason];
	bool starts_process =
		operation == RUNC_CREATE || operation == RUNC_START || operation == RUNC_EXEC;

	if (sentence) {
		snprintf(err->text, sizeof(err->text), "%s", sentence);
		return;
	}
	switch (err->kind) {
	case BH_ERR_PROGRAM_NOT_FOUND:
	case BH_ERR_PROGRAM_NOT_EXECUTABLE:
		bh_err_prepend(err, "exec");
		break;
	case BH_ERR_INVALID: /* runc fails alike, and its callers get 126 or 127 too */
	case BH_ERR_UNKNOWN: /* an older supervisor has worded it already */
		break;
	default:
		if (starts_process)
			escape_reserved(err->text);
	}
	if (err->reason == BH_REASON_LAUNCH_FAILED)
		bh_err_prepend(err, "unable to start container process");
}
