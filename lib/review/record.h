/* The records of workspaces and repositories, which no sandbox can reach. */
#pragma once

#include "base/message.h"
#include "review/files.h"
#include "review/record.pb-c.h"

enum review_record_kind {
	REVIEW_WORKSPACE,
	REVIEW_REPOSITORY,
};

/* Opens the folder of records in the data folder, and returns a descriptor. */
int review_records_open(const char *data_dir, struct bh_err *err);

/* Gives a path's record. Returns 1 if it was stored, or 0 for a blank one. */
int review_record_load(int dir_fd, enum review_record_kind kind, const char *path,
		       Review__Record **out, struct bh_err *err);
int review_record_save(int dir_fd, const Review__Record *record, struct bh_err *err);

/* Lists the roots of all runs that are not settled. Forgets what has been gone for long. */
void review_records_sweep(int dir_fd, struct review_paths *unsettled);
