#include "fs/server.h"

#include <sys/resource.h>

#include "base/alloc.h"
#include "fs/background/background.h"
#include "fs/core/core.h"
#include "fs/feed/feed.h"
#include "fs/locks/lease.h"
#include "fs/locks/lock.h"
#include "fs/locks/waiter.h"
#include "fs/mappings/mapped.h"
#include "fs/mappings/writeback.h"
#include "fs/nodes/handle.h"
#include "fs/nodes/inode_number.h"
#include "fs/nodes/located.h"
#include "fs/nodes/node.h"
#include "fs/nodes/notice.h"
#include "fs/nodes/types.h"
#include "fs/nodes/upcalls.h"
#include "fs/ops/bridge.h"
#include "fs/ops/dispatch.h"
#include "fs/ops/held.h"
#include "fs/ops/listing.h"
#include "fs/ops/open.h"
#include "fs/ops/state.h"
#include "fs/protect/protect.h"
#include "fs/watch/watch.h"

#define CACHED_MAX 4096

static void detach_watch(void *context, struct fs_node *node)
{
	struct fs_server *server = context;

	fs_watch_detach(&server->watches, node);
}

static void note_external_open(void *context, const struct fs_node *node)
{
	struct fs_server *server = context;

	fs_lease_note_external_open(&server->locks, node);
}

static char *encode_waiters(void *context, struct fs_feed_change *out)
{
	struct fs_server *server = context;

	return fs_waiters_encode(&server->locks, out);
}

static unsigned descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	(void)getrlimit(RLIMIT_NOFILE, &limit);
	return (unsigned)bh_min(limit.rlim_cur, BH_MIB);
}

/* Connects the parts. A quarter of the descriptors is left to requests and to other devices. */
static void init_parts(struct fs_server *server)
{
	unsigned limit = descriptor_limit(), cached_max = bh_max(1, bh_min(limit / 8, CACHED_MAX));

	server->upcalls = (struct fs_upcalls){
		.context = server,
		.find_seen = fs_held_find,
		.freeing_watched = detach_watch,
		.opened_externally = note_external_open,
		.encode_waiters = encode_waiters,
	};
	fs_nodes_init(&server->nodes, &server->core, &server->upcalls, cached_max);
	fs_located_init(&server->located, &server->nodes);
	fs_handles_init(&server->handles, &server->core, limit - limit / 4 - cached_max);
	fs_notices_init(&server->notices, &server->core);
	fs_protection_init(&server->protection, &server->core);
	fs_holding_init(&server->holding, &server->core, &server->recorder);
	server->holding.replaced = fs_held_replace;
	server->holding.context = server;
	fs_mappings_init(&server->mappings, &server->core);
	fs_write_backs_init(&server->write_backs, &server->mappings, &server->located);
	fs_feed_init(&server->feed, &server->nodes, &server->upcalls);
	fs_watches_init(&server->watches, &server->feed, &server->notices, &server->upcalls);
	fs_locks_init(&server->locks, &server->handles, &server->watches);
	fs_background_init(&server->background, &server->locks, &server->located);
}

int fs_server_new(const struct fs_config *config, struct fs_server **out, struct bh_err *err)
{
	bh_auto(fs_server_freep) struct fs_server *server = bh_new(struct fs_server);
	int result = fs_core_init(&server->core, config);

	init_parts(server);
	if (result == 0)
		result = fs_nodes_enter_root(&server->nodes);
	if (result < 0)
		return bh_fail(err, -result, "serve the share");
	*out = bh_take(&server);
	return 0;
}

void fs_server_reset(struct fs_server *server)
{
	fs_background_stop(&server->background);
	fs_waiters_clear(&server->locks);
	fs_release_all(server);
	fs_listings_clear(server);
	fs_guard(&server->core);
	fs_feed_clear(&server->feed);
	fs_located_clear(&server->located);
	fs_nodes_clear(&server->nodes);
	fs_watches_clear(&server->watches);
	server->session.mounted = server->session.starting = false;
}

void fs_server_free(struct fs_server *server)
{
	if (!server)
		return;
	fs_server_reset(server);
	if (server->bridging.active)
		close(server->bridging.socket_fd);
	fs_watches_destroy(&server->watches);
	fs_write_backs_destroy(&server->write_backs);
	fs_holding_destroy(&server->holding);
	fs_recorder_destroy(&server->recorder);
	fs_protection_destroy(&server->protection);
	fs_owners_destroy(&server->owners);
	fs_handles_destroy(&server->handles);
	fs_inode_numbers_destroy(&server->inode_numbers);
	fs_nodes_destroy(&server->nodes);
	fs_core_destroy(&server->core);
	free(server);
}

size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers)
{
	return fs_dispatch(server, buffers);
}

bool fs_server_is_quick(struct fs_server *server, const struct fs_buffers *buffers)
{
	return fs_is_quick(server, buffers);
}

void fs_server_run_locked(struct fs_server *server, void (*run)(void *), void *argument)
{
	fs_guard(&server->core);
	run(argument);
}

void fs_server_protect(struct fs_server *server, const Policy__Tree *tree)
{
	if (tree->n_refused > 0)
		fs_protect_add(&server->protection, tree);
	if (tree->held || tree->hidden)
		fs_holding_add(&server->holding, tree);
}

void fs_server_unprotect(struct fs_server *server, const char *folder)
{
	fs_protect_remove(&server->protection, folder);
	fs_holding_remove(&server->holding, folder);
}

void fs_server_report_refusals(struct fs_server *server, int socket_fd)
{
	fs_protect_report_to(&server->protection, socket_fd);
}

void fs_server_bridge(struct fs_server *server, int socket_fd, bool only_named)
{
	fs_bridge_start(server, socket_fd, only_named);
}

void fs_server_keep_journal(struct fs_server *server, const struct fs_journal_config *config)
{
	fs_recorder_start(&server->recorder, &server->core, config);
}

void fs_server_show_only_public(struct fs_server *server, uint32_t tree)
{
	server->nodes.public_tree = tree;
}

void fs_server_set_owner(struct fs_server *server, const struct fs_owner *owner)
{
	fs_owners_set(&server->owners, owner);
}

void fs_server_write_back_status(struct fs_server *server, uint32_t container,
				 struct fs_write_back_status *out)
{
	fs_write_backs_report(&server->write_backs, container, out);
}

int fs_new_watch_group(void)
{
	return fs_watch_new_group();
}
