/* Tells the file server who owns the files that a guest makes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct fs_owner {
	uint32_t host_uid, host_gid; /* in the server's user namespace */
	uint32_t guest_uid, guest_gid;
	bool rootless; /* the namespace has no other ids, so the host's other files count as root's
			*/
};
