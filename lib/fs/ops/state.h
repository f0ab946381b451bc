/*
 * What the parts of the server share. One lock guards all of it, and is never held during a call
 * into a shared file system, so a request that blocks there stalls no other. A declaration marked
 * "Locked" expects its caller to hold the lock; the others take it themselves.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "fs/core/table.h"
#include "fs/server.h"

/* A counted descriptor. It stays open for the requests that use it, whoever else lets go. */
struct fs_fd {
	int fd;
	atomic_uint refs;
	bool of_handle; /* so not O_PATH, and calls need not go through fs_fd_path */

	/* While it is in the cache. */
	struct fs_node *node;
	int64_t used_ms; /* BH_FOREVER if it must not age out */
	struct fs_fd *prev, *next;
};

struct fs_server {
	struct fs_config config;
	uint64_t serial; /* unique in the process */
	pthread_mutex_t lock;
	atomic_bool starting, mounted;
	atomic_bool maps_direct_files; /* the guest can map a file that bypasses its cache */

	/* node.c */
	struct fs_node *root;
	struct fs_ids nodes;
	struct fs_table identities;
	struct fs_table names;
	uint32_t last_mount;

	/* resolve.c */
	atomic_uint renames; /* counts those that have ended */
	pthread_cond_t renamed;

	/* descriptor.c */
	struct fs_fd *root_fd;
	struct fs_fd *cache; /* least recently used first */
	struct fs_fd *closing;
	unsigned cached, cached_max;

	/* attr.c */
	struct fs_inode_range *ranges;
	int64_t brief_ms;      /* when the guest last got attributes that nothing watches */
	atomic_llong stale_ms; /* when it last used a node that the host had replaced */

	/* lookup.c */
	uint32_t retrying[64];

	/* handle.c, and the files on locks */
	struct fs_ids handles;
	unsigned open_count, open_max;
	struct fs_waiter *waiters;
	unsigned thread_count; /* only the keeper uses it */
	unsigned parked;
	pthread_rwlock_t owners_lock; /* to write while an owner changes its descriptor */
	pthread_mutex_t
		leases_lock; /* keeps turns from beginning or ending; taken before the others */

	/* notice.c */
	uint32_t notices[32]; /* the hashes of those that were given */
	unsigned notice_count;

	/* superblock.c and locate.c */
	atomic_uint main_device; /* whose volumes lie on the main superblock; 0 until allotted */
	struct fs_located *located;

	/* mapped.c and writeback.c */
	unsigned mappable; /* handles that can read and write */
	size_t chunk_count, copy_count;
	struct fs_chunk *copies;
	uint32_t write_backs;
	struct fs_container_failures *containers;
	size_t container_count;

	/* listing.c */
	struct fs_listing *listings;

	/* watch.c and mount.c */
	int fanotify_fd;
	uint64_t watch_mask;
	struct fs_table watches;
	unsigned marks;
	enum {
		FS_WATCHERS_IRRELEVANT,
		FS_WATCHERS_NONE_YET,
		FS_WATCHERS_FOUND
	} watchers;
	atomic_uint watch_epoch;     /* counts the times that all marks were removed */
	pthread_mutex_t mounts_lock; /* taken before lock */
	char *mounts;

	/* inotify.c */
	struct fs_inotify *inotify;
	unsigned phase, requests_in_phase[2];

	/* changes.c and replay.c */
	struct fs_change *changes;
	struct fs_change *late; /* acted out only when there is nothing else */
	unsigned change_count, late_count;
	struct fs_change *replaying;
	struct fs_parked *feed;
	atomic_uint replayer_pid;
	atomic_uint last_placeholder;

	/* missed.c */
	struct fs_missed *missed;

	/* protect.c */
	atomic_bool protecting;	     /* for good, since a lifted rule's files may still be open */
	pthread_rwlock_t rules_lock; /* to write only if it is free, and so never waited for long */
	struct fs_rule *_Atomic rules; /* grows at its head, without rules_lock */
	struct fs_request *claimants;
	pthread_cond_t claim_ended;
	struct fs_fd *refusals;

	/* keeper.c */
	pthread_t background_thread;
	int wake_fd;
	bool background_started;
	atomic_bool idle, stopping;
};

static inline struct fs_server *fs_lock(struct fs_server *server)
{
	pthread_mutex_lock(&server->lock);
	return server;
}

/* Then closes the descriptors that were dropped meanwhile, which can take long. */
void fs_unlock(struct fs_server *server);
BH_DEFINE_AUTO(struct fs_server *, fs_unlock)

/* Holds the lock until the end of the scope. */
#define fs_guard(server) \
	bh_auto(fs_unlockp) __attribute__((unused)) struct fs_server *locked_ = fs_lock(server)

/* A system call's result as 0 or more, or -errno. Written so that analysers see the sign. */
static inline int fs_result(long result)
{
	int failure = -errno;

	return result >= 0 ? (int)result : failure < 0 ? failure : -EIO;
}
