/* What the file server, the agent and the supervisor say about writing back shared mappings. */
#pragma once

#include <stdint.h>

/*
 * A sync with this file system group waits until the host's files have the data, not their disks.
 */
#define FS_GID_WRITE_BACK 0xffffffe0

/* The stores to shared mappings that the file server could not write to the host. */
struct fs_failures {
	uint64_t count;
	int32_t code;	/* the last failure's errno, or ESTALE if the host changed its page too */
	char path[252]; /* the last failure's file, as the container names it */
};

struct fs_write_back_status {
	uint32_t mappable;    /* open files that a mapping can change; with none, all is written */
	uint32_t write_backs; /* grows as the guest writes pages back */
	struct fs_failures failures;
};
