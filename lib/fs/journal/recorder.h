/*
 * Keeping a journal of the guest's changes, for `bulkhead undo`. The handlers pass `journal` to the
 * functions of journal/record.h, and this tells it where in the host's tree a descriptor lies.
 */
#pragma once

#include "fs/core/core.h"
#include "journal/record.h"

/* It needs no lock, and outlasts a reset. */
struct fs_recorder {
	struct fs_core *core;
	struct journal *_Atomic journal; /* is NULL unless one is kept */
	struct fs_recorded *mounts;	 /* is constant once journal is set */
	size_t mount_count;
};

/* Does the work of fs_server_keep_journal. */
void fs_recorder_start(struct fs_recorder *recorder, struct fs_core *core,
		       const struct fs_journal_config *config);
void fs_recorder_destroy(struct fs_recorder *recorder);
