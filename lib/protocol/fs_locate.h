/*
 * How the agent learns where a container's mounts are. The guest has a superblock, and so a device
 * number, for each of the host's file systems: see superblock.h. A mount that lies on another
 * superblock than its parent is taken from there, and bound onto its place.
 */
#pragma once

#include <linux/ioctl.h>
#include <stdint.h>

struct fs_locations {
	uint32_t next; /* 0 in the first request, and in the last reply */
	/*
	 * A request has the path of a container's root in the share. A reply has pairs of strings,
	 * parents first, and then an empty one: a mount's path in the container, and the path in
	 * the share to bind it from.
	 */
	char text[12 * 1024];
};

/* An ioctl on the share's root. It must come before the guest first looks at that container. */
#define FS_LOCATE _IOWR('b', 0xd0, struct fs_locations)

/* With this file system group, a sync waits for the host's files and not for their disks. */
#define FS_GID_WRITE_BACK 0xffffffe0
