/*
 * The file server is the sum of its parts. Each has pointers to the parts that it uses, which all
 * come before it here. Only the handlers in ops/ and server.c see the whole.
 */
#pragma once

#include "fs/background/background.h"
#include "fs/hold/hold.h"
#include "fs/journal/recorder.h"
#include "fs/mappings/writeback.h"
#include "fs/nodes/inode_number.h"
#include "fs/protect/protect.h"
#include "fs/request/owners.h"

/*
 * What the handlers keep for themselves. The server's lock guards the fields that are not atomic.
 */
struct fs_session {
	atomic_bool starting, mounted;
	atomic_bool maps_direct_files; /* the guest can map a file that bypasses its cache */
	atomic_uint last_placeholder;  /* see replay.c */
	uint32_t retrying[64];	       /* the guest's threads that are retrying after ESTALE */
	struct fs_listing *listings;   /* the directories that the guest is reading */
};

/* See bridge.h. The rest is constant once active is set. */
struct fs_bridging {
	atomic_bool active;
	bool only_named;
	int socket_fd;
	pthread_mutex_t lock; /* held from a request until its answer */
};

struct fs_server {
	struct fs_core core;
	struct fs_upcalls upcalls;
	struct fs_nodes nodes;
	struct fs_located located;
	struct fs_inode_numbers inode_numbers;
	struct fs_handles handles;
	struct fs_notices notices;
	struct fs_owners owners;
	struct fs_protection protection;
	struct fs_recorder recorder;
	struct fs_holding holding;
	struct fs_mappings mappings;
	struct fs_write_backs write_backs;
	struct fs_feed feed;
	struct fs_watches watches;
	struct fs_locks locks;
	struct fs_background background;
	struct fs_bridging bridging;
	struct fs_session session;
};

/* Serves one request. It returns 0, -errno or FS_LATER. */
typedef int fs_handler(struct fs_server *server, struct fs_request *request);
