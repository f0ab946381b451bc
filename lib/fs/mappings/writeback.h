/*
 * Writing back the pages that a guest has changed through a shared mapping. The guest sends whole
 * pages, and only the bytes that it changed are written, so what the host wrote beside them stays.
 * No program need be waiting for the outcome, so failures are kept for the supervisor.
 */
#pragma once

#include "fs/request/request.h"

/* Serves a FUSE_WRITE of whole pages, whose data begins at start. Returns 0 or -errno. */
int fs_write_back(struct fs_request *request, int fd, size_t start);

/*
 * Comes before a change to the request's file that begins or ends at offset. If that is within a
 * page, it gets back the page's copy, since a checksum cannot be changed in part.
 */
void fs_write_back_prepare_edge(struct fs_request *request, uint64_t offset);
