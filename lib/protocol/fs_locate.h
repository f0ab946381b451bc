/*
 * The ioctl with which the agent learns where a container's mounts are. The guest has a superblock,
 * and so a device number, for each of the host's file systems. The agent bind-mounts each mount
 * that lies on another superblock than its parent onto its place in the container.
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

/* The agent sends this to the share's root before the guest first looks at the container. */
#define FS_LOCATE _IOWR('b', 0xd0, struct fs_locations)
