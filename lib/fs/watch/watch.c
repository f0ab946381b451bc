#include "fs/watch/watch.h"

#include <fcntl.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "fs/feed/feed.h"
#include "fs/feed/missed.h"
#include "fs/locks/lease.h"
#include "fs/mappings/mapped.h"
#include "fs/nodes/notice.h"
#include "fs/watch/inotify.h"

#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID AT_REMOVEDIR /* Linux 6.5 */
#endif

/* A mark keeps a host inode in memory, and counts against a limit that the user's processes share.
 */
#define WATCHES_MAX 65536
#define MARKS_MAX (2 * WATCHES_MAX)
/* Enough to empty the kernel's queue, and yet an end if the host never stops. */
#define READS_MAX 256

#define FILE_EVENTS (FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE)
#define DIR_EVENTS (FILE_EVENTS | FAN_CREATE | FAN_DELETE | FAN_ONDIR | FAN_EVENT_ON_CHILD)

/* How events name an inode: a file system's id and then a struct file_handle. */
struct key {
	fsid_t fsid;
	uint32_t handle_size;
	int32_t handle_type;
	uint8_t handle[MAX_HANDLE_SZ];
};

/* In a key of inotify's, which no file system uses. The handle is the number of the watch. */
#define INOTIFY_HANDLE (-1)

struct fs_watch {
	struct fs_link link;
	int wd; /* inotify's number for it, or -1 if it is fanotify's */
	struct fs_node *nodes;
	uint8_t key[];
};

/* One event, as far as it concerns the guest. */
struct event {
	uint64_t mask;
	struct fs_watch *dir, *to_dir, *file;
	const char *name, *to;
};

static size_t key_size(const struct key *key)
{
	return offsetof(struct key, handle) + key->handle_size;
}

static struct key inotify_key(int wd)
{
	struct key key = { .handle_size = sizeof(wd), .handle_type = INOTIFY_HANDLE };

	memcpy(key.handle, &wd, sizeof(wd));
	return key;
}

static struct fs_watch *find_watch(struct fs_server *server, const struct key *key)
{
	uint32_t hash = fs_hash(0, key, key_size(key));

	FS_TABLE_FOREACH(&server->watches, hash, link) {
		struct fs_watch *watch = bh_container_of(link, struct fs_watch, link);

		if (memcmp(watch->key, key, offsetof(struct key, handle)) == 0 &&
		    memcmp(watch->key, key, key_size(key)) == 0)
			return watch;
	}
	return NULL;
}

int fs_new_watch_group(void)
{
	return fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_FID | FAN_REPORT_DFID_NAME,
			     O_RDONLY);
}

void fs_watch_open(struct fs_server *server)
{
	int given_fd = bh_take_fd(&server->config.watch_group_fd);

	server->fanotify_fd = given_fd > 0 ? given_fd : fs_new_watch_group();
	if (server->fanotify_fd < 0) {
		bh_info("cannot watch the host's changes to files: fanotify: %s", strerror(errno));
		return;
	}
	/* FAN_RENAME came with Linux 5.17. A mask is checked before the descriptor is. */
	(void)fanotify_mark(server->fanotify_fd, FAN_MARK_ADD, FAN_RENAME, -1, NULL);
	server->watch_mask = DIR_EVENTS | (errno == EINVAL ? FAN_MOVE : FAN_RENAME);
}

void fs_watch_close(struct fs_server *server)
{
	bh_closep(&server->fanotify_fd);
	fs_inotify_close(server);
	server->marks = 0;
	server->watchers = FS_WATCHERS_IRRELEVANT;
}

/* Directories matter more, so files get only half. */
static bool fanotify_has_room(const struct fs_server *server, const struct fs_node *node)
{
	return server->fanotify_fd >= 0 &&
	       server->watches.count < (fs_is_dir(node) ? WATCHES_MAX : WATCHES_MAX / 2);
}

bool fs_watch_has_room(const struct fs_server *server, const struct fs_node *node)
{
	return fanotify_has_room(server, node) ||
	       ((fs_is_dir(node) || node->mount_root) &&
		(fs_inotify_has_room(server) || !node->watch_failed));
}

/* On a network file system, only the changes that are made through this host are reported. */
bool fs_watch_is_complete(const struct fs_node *node)
{
	return node->watch && node->watch->wd < 0 && node->mount.local;
}

static bool read_key(int fd, struct key *key)
{
	struct file_handle *handle = (struct file_handle *)&key->handle_size;
	struct statfs info;
	int mount_id;

	if (fstatfs(fd, &info) < 0)
		return false;
	key->fsid = info.f_fsid;
	key->handle_size = MAX_HANDLE_SZ;
	return name_to_handle_at(fd, "", handle, &mount_id, AT_EMPTY_PATH | AT_HANDLE_FID) == 0 ||
	       (errno == EINVAL &&
		name_to_handle_at(fd, "", handle, &mount_id, AT_EMPTY_PATH) == 0);
}

/* Locked. Removing a mark takes a path, so marks outlive their nodes until all are removed. */
static void start_over(struct fs_server *server)
{
	struct fs_node *node;

	(void)fanotify_mark(server->fanotify_fd, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
	server->marks = 0;
	server->watch_epoch++;
	for (uint32_t cursor = 0; (node = fs_ids_next(&server->nodes, &cursor));) {
		fs_watch_detach(server, node);
		node->coherent = false;
	}
	fs_changes_lost(server);
	fs_changes_deliver(server);
}

/* Locked. */
static void join(struct fs_server *server, struct fs_node *node, const struct key *key, int wd)
{
	struct fs_watch *watch = find_watch(server, key);

	if (!watch) {
		watch = bh_alloc(1, sizeof(*watch) + key_size(key));
		memcpy(watch->key, key, key_size(key));
		fs_table_add(&server->watches, &watch->link, fs_hash(0, key, key_size(key)));
		watch->wd = wd;
		if (wd < 0)
			server->marks++;
		else
			fs_inotify_hold(server);
	}
	node->watch = watch;
	node->coherent = fs_watch_is_complete(node);
	LL_PREPEND2(watch->nodes, node, next_alias);
}

static bool add_mark(struct fs_server *server, const struct fs_node *node, int fd, struct key *key)
{
	bool has_room;

	fs_lock(server);
	has_room = fanotify_has_room(server, node);
	fs_unlock(server);
	return has_room && read_key(fd, key) &&
	       fanotify_mark(server->fanotify_fd, FAN_MARK_ADD,
			     fs_is_dir(node) ? server->watch_mask : FILE_EVENTS, AT_FDCWD,
			     fs_fd_path(fd).text) == 0;
}

/*
 * Where fanotify fails on a local file system, it fails for every sandbox on the host. They would
 * use up the user's inotify instances, and exit more slowly, so this waits until the guest has a
 * watcher.
 */
static bool may_use_inotify(struct fs_server *server, const struct fs_node *node)
{
	fs_guard(server);

	if (!fs_is_dir(node) && !node->mount_root)
		return false;
	if (node->mount.local && server->watchers == FS_WATCHERS_IRRELEVANT)
		server->watchers = FS_WATCHERS_NONE_YET;
	return !node->mount.local || server->watchers == FS_WATCHERS_FOUND;
}

/* Adding a watch reads its file's attributes, so it happens while some brief ones are valid. */
bool fs_watch_seek_watchers(struct fs_server *server)
{
	if (server->watchers != FS_WATCHERS_NONE_YET ||
	    bh_now_ms() - server->brief_ms > 3 * (int64_t)FS_BRIEF_TIMEOUT_MS)
		return false;
	fs_changes_add(server, FS_FEED_SEEK_WATCHERS, NULL, NULL);
	return true;
}

/* The sweep looks each node up again, which starts its watch. */
void fs_watch_note_watchers(struct fs_server *server)
{
	struct fs_node *node;

	if (server->watchers != FS_WATCHERS_NONE_YET)
		return;
	server->watchers = FS_WATCHERS_FOUND;
	for (uint32_t cursor = 0; (node = fs_ids_next(&server->nodes, &cursor));) {
		if (!node->coherent)
			fs_missed_node(server, node);
	}
	fs_changes_add_sweep(server, BH_FOREVER);
}

/* Tells a node's watchers, and the user, that the host has no watch to spare for it. */
static void report_watch_failure(struct fs_server *server, struct fs_node *node)
{
	fs_guard(server);

	if (server->watchers != FS_WATCHERS_FOUND) {
		server->watchers = FS_WATCHERS_NONE_YET;
		return;
	}
	if (!node->watch_failed)
		fs_missed_node(server, node);
	node->watch_failed = true;
	fs_notice(server, NULL,
		  "the host's changes in some directories raise no inotify events: share fewer, or "
		  "raise the host's fs.fanotify and fs.inotify limits");
}

bool fs_watch_attach(struct fs_server *server, struct fs_node *node, int fd)
{
	unsigned epoch = server->watch_epoch;
	struct key key;
	int wd = -1;

	if (!add_mark(server, node, fd, &key)) {
		wd = may_use_inotify(server, node) ? fs_inotify_add(server, fd) : -EAGAIN;
		if (wd == -ENOSPC || wd == -EMFILE)
			report_watch_failure(server, node);
		if (wd < 0)
			return false;
		key = inotify_key(wd);
	}
	fs_guard(server);
	if (server->marks >= MARKS_MAX)
		start_over(server);
	if (!node->watch && epoch == server->watch_epoch)
		join(server, node, &key, wd);
	return node->watch;
}

void fs_watch_opens(struct fs_server *server, int fd, bool wanted)
{
	(void)fanotify_mark(server->fanotify_fd, wanted ? FAN_MARK_ADD : FAN_MARK_REMOVE, FAN_OPEN,
			    fd, NULL);
}

void fs_watch_detach(struct fs_server *server, struct fs_node *node)
{
	struct fs_watch *watch = bh_take(&node->watch);

	if (!watch)
		return;
	LL_DELETE2(watch->nodes, node, next_alias);
	node->next_alias = NULL;
	if (!watch->nodes) {
		if (watch->wd >= 0)
			fs_inotify_release(server, watch->wd);
		fs_table_remove(&server->watches, &watch->link);
		free(watch);
	}
}

struct fs_node *fs_watch_first_alias(const struct fs_node *dir)
{
	return dir->watch ? dir->watch->nodes : NULL;
}

static void read_record(struct fs_server *server, uint8_t type, struct bh_reader *record,
			struct event *event)
{
	struct fs_watch *watch;
	struct key key;

	bh_read(record, &key, offsetof(struct key, handle));
	if (key.handle_size > sizeof(key.handle))
		return;
	bh_read(record, key.handle, key.handle_size);
	watch = find_watch(server, &key);
	if (type == FAN_EVENT_INFO_TYPE_FID) {
		event->file = watch;
	} else if (type == FAN_EVENT_INFO_TYPE_NEW_DFID_NAME) {
		event->to = bh_read_string(record);
		event->to_dir = event->to && strlen(event->to) <= NAME_MAX ? watch : NULL;
	} else {
		event->name = bh_read_string(record);
		event->dir = event->name && strlen(event->name) <= NAME_MAX ? watch : NULL;
	}
}

static struct fs_node *node_in_mount(const struct fs_watch *watch, const struct fs_node *like)
{
	struct fs_node *node = watch ? watch->nodes : NULL;

	while (node && node->mount.number != like->mount.number)
		node = node->next_alias;
	return node;
}

static unsigned write_flags(uint64_t mask)
{
	/* Writes through a shared mapping raise no event but the close. */
	return (mask & FAN_MODIFY ? FS_FEED_MODIFY | FS_FEED_DATA : 0) |
	       (mask & FAN_CLOSE_WRITE ? FS_FEED_CLOSE | FS_FEED_DATA : 0) |
	       (mask & FAN_ATTRIB ? FS_FEED_ATTRIB : 0);
}

static void report_write(struct fs_server *server, struct fs_node *dir, const char *name,
			 uint64_t mask)
{
	struct fs_name *known = fs_name_find(server, dir, name);
	unsigned flags = write_flags(mask);

	if (known && mask & FAN_OPEN)
		fs_lease_note_external_open(server, known->node);
	if (known && flags & FS_FEED_DATA)
		fs_mapped_note_external_write(known->node);
	if (known && S_ISREG(known->node->identity.type) && flags & FS_FEED_DATA)
		known->node->version = 0;
	else if (known && !S_ISREG(known->node->identity.type))
		flags &= ~(FS_FEED_DATA | FS_FEED_CLOSE);
	if (flags)
		fs_changes_add_full(server, FS_FEED_WRITE,
				    flags | (mask & FAN_ONDIR ? FS_FEED_DIR : 0), dir, name, NULL,
				    NULL);
}

/*
 * Events on one name arrive merged, in no order and with no count. What the guest knows suggests
 * which came first, and the host's directory decides which is last.
 */
static void report_name(struct fs_server *server, struct fs_node *dir, const struct event *event)
{
	struct fs_node *to_dir = node_in_mount(event->to_dir, dir);
	unsigned flags = event->mask & FAN_ONDIR ? FS_FEED_DIR : 0;
	bool removed = event->mask & (FAN_DELETE | FAN_MOVED_FROM | (to_dir ? 0 : FAN_RENAME));
	bool created = event->mask & (FAN_CREATE | FAN_MOVED_TO);
	bool removed_first = removed && created && fs_name_find(server, dir, event->name);

	if (removed_first)
		fs_changes_add_full(server, FS_FEED_REMOVE, flags, dir, event->name, NULL, NULL);
	if (created)
		fs_changes_add_full(server, FS_FEED_CREATE, flags, dir, event->name, NULL, NULL);
	report_write(server, dir, event->name, event->mask);
	if (removed && !removed_first)
		fs_changes_add_full(server, FS_FEED_REMOVE, flags, dir, event->name, NULL, NULL);
	if (removed && created)
		fs_changes_add_full(server, removed_first ? FS_FEED_REMOVE : FS_FEED_CREATE,
				    flags | FS_CHANGE_IF_TRUE, dir, event->name, NULL, NULL);
	if (to_dir)
		fs_changes_add_full(server, FS_FEED_MOVE, flags, dir, event->name, to_dir,
				    event->to);
}

static void report_self(struct fs_server *server, const struct fs_node *node, uint64_t mask)
{
	struct fs_name *name;

	DL_FOREACH(node->names, name)
		report_write(server, name->dir, name->text, mask);
}

static void report(struct fs_server *server, const struct event *event)
{
	unsigned flags = event->mask & FAN_ONDIR ? FS_FEED_DIR : 0;
	struct fs_node *node;

	for (node = event->dir ? event->dir->nodes : NULL; node; node = node->next_alias) {
		if (bh_streq(event->name, "."))
			report_self(server, node, event->mask);
		else
			report_name(server, node, event);
	}
	for (node = event->to_dir ? event->to_dir->nodes : NULL; node; node = node->next_alias) {
		if (!node_in_mount(event->dir, node))
			fs_changes_add_full(server, FS_FEED_CREATE, flags, node, event->to, NULL,
					    NULL);
	}
	for (node = event->file ? event->file->nodes : NULL; node; node = node->next_alias)
		report_self(server, node, event->mask);
}

/* The two interfaces give an event the same bit. */
void fs_watch_report(struct fs_server *server, uint32_t mask, int wd, const char *name, int to_wd,
		     const char *to)
{
	const struct key key = inotify_key(wd), to_key = inotify_key(to_wd);
	struct event event = {
		.mask = to ? (mask & ~IN_MOVED_FROM) | FAN_RENAME : mask,
		.dir = find_watch(server, &key),
		.to_dir = find_watch(server, &to_key),
		.name = *name ? name : ".",
		.to = to,
	};

	/* The host has ended the watch. If the file is still there, the next lookup starts another.
	 */
	while (mask & IN_IGNORED && (event.dir = find_watch(server, &key)))
		fs_watch_detach(server, event.dir->nodes);
	report(server, &event);
}

void fs_watch_note_own(struct fs_server *server, const struct fs_node *node, const char *name,
		       unsigned kind, unsigned flags)
{
	const uint32_t masks[] = {
		[FS_FEED_CREATE] = IN_CREATE | IN_ATTRIB,
		[FS_FEED_REMOVE] = IN_DELETE,
		[FS_FEED_MOVE] = IN_MOVE,
		[FS_FEED_WRITE] = flags == FS_FEED_CLOSE ? IN_CLOSE_WRITE : IN_MODIFY | IN_ATTRIB,
	};

	if (node->watch && node->watch->wd >= 0)
		fs_inotify_discard(server, node->watch->wd, name, masks[kind]);
}

static void read_event(struct fs_server *server, uint64_t mask, struct bh_reader *records)
{
	struct event event = { .mask = mask };

	while (records->left > 0 && !records->overrun) {
		struct fanotify_event_info_header header;
		struct bh_reader record = { 0 };

		bh_read(records, &header, sizeof(header));
		record.left = header.len - sizeof(header);
		record.next = bh_read_view(records, record.left);
		if (record.next)
			read_record(server, header.info_type, &record, &event);
	}
	report(server, &event);
}

/* True if any was the host's. */
static bool read_events(struct fs_server *server, struct bh_reader *events)
{
	pid_t own_pid = getpid();
	bool foreign = false;

	while (events->left > 0 && !events->overrun) {
		struct fanotify_event_metadata header;
		struct bh_reader records = { 0 };

		bh_read(events, &header, sizeof(header));
		records.left = header.event_len - sizeof(header);
		records.next = bh_read_view(events, records.left);
		if (header.mask & FAN_Q_OVERFLOW)
			fs_changes_lost(server);
		else if (records.next && header.pid != own_pid)
			read_event(server, header.mask, &records);
		foreign |= header.pid != own_pid;
	}
	return foreign;
}

enum fs_events fs_watch_collect(struct fs_server *server)
{
	enum fs_events origin = FS_EVENTS_NONE;
	uint8_t buffer[16 * BH_KIB];

	for (int i = 0; i < READS_MAX && server->fanotify_fd >= 0; i++) {
		ssize_t size = read(server->fanotify_fd, buffer, sizeof(buffer));
		struct bh_reader events = { .next = buffer, .left = (size_t)size };

		if (size <= 0)
			break;
		if (read_events(server, &events))
			origin = FS_EVENTS_HOST;
		else if (origin == FS_EVENTS_NONE)
			origin = FS_EVENTS_OWN;
	}
	if (fs_inotify_collect(server, false))
		origin = FS_EVENTS_HOST;
	fs_changes_deliver(server);
	return origin;
}
