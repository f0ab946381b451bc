/*
 * Writing back the pages that a guest has changed through a shared mapping. The guest sends whole
 * pages, and only the bytes that it changed are written, so what the host wrote beside them stays.
 * No program need be waiting for the outcome, so failures are kept for the supervisor.
 */
#pragma once

#include "fs/mappings/mapped.h"
#include "fs/nodes/located.h"
#include "fs/request/request.h"
#include "protocol/fs_write_back.h"

/* The server's lock guards it. It outlasts a reset, so that no failure goes unreported. */
struct fs_write_backs {
	struct fs_core *core;
	struct fs_mappings *mappings;
	struct fs_located *located;
	uint32_t count;
	struct fs_container_failures *containers;
	size_t container_count;
};

void fs_write_backs_init(struct fs_write_backs *write_backs, struct fs_mappings *mappings,
			 struct fs_located *located);
void fs_write_backs_destroy(struct fs_write_backs *write_backs);

/* Serves a FUSE_WRITE of whole pages, whose data begins at start. Returns 0 or -errno. */
int fs_write_back(struct fs_write_backs *write_backs, struct fs_request *request, int fd,
		  size_t start);

/*
 * Prepares for a change to the request's file that begins or ends at offset. If that lies within a
 * page, it recovers the page's copy, since a checksum cannot be changed in part.
 */
void fs_write_back_prepare_edge(struct fs_write_backs *write_backs, struct fs_request *request,
				uint64_t offset);

/* Does the work of fs_server_write_back_status. */
void fs_write_backs_report(struct fs_write_backs *write_backs, uint32_t container,
			   struct fs_write_back_status *out);
