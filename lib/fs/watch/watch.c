#include "fs/watch/watch.h"

#include <fcntl.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "fs/mappings/mapped.h"

#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID AT_REMOVEDIR /* Linux 6.5 */
#endif

/* Marks are capped. Each keeps a host inode in memory, and counts against the user's limit. */
#define WATCHES_MAX 65536
#define MARKS_MAX (2 * WATCHES_MAX)
/* This many reads empty the kernel's queue, and yet come to an end if the host never stops. */
#define READS_MAX 256

#define FILE_EVENTS (FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE)
#define DIR_EVENTS (FILE_EVENTS | FAN_CREATE | FAN_DELETE | FAN_ONDIR | FAN_EVENT_ON_CHILD)

/* An event names an inode by a file system's id and then a struct file_handle. */
struct key {
	fsid_t fsid;
	uint32_t handle_size;
	int32_t handle_type;
	uint8_t handle[MAX_HANDLE_SZ];
};

/* This handle type, which no file system uses, marks a key that holds an inotify watch's number. */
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

static struct fs_watch *find_watch(struct fs_watches *watches, const struct key *key)
{
	uint32_t hash = fs_hash(0, key, key_size(key));

	FS_TABLE_FOREACH(&watches->table, hash, link) {
		struct fs_watch *watch = bh_container_of(link, struct fs_watch, link);

		if (memcmp(watch->key, key, offsetof(struct key, handle)) == 0 &&
		    memcmp(watch->key, key, key_size(key)) == 0)
			return watch;
	}
	return NULL;
}

void fs_watches_init(struct fs_watches *watches, struct fs_feed *feed, struct fs_notices *notices,
		     const struct fs_upcalls *upcalls)
{
	*watches = (struct fs_watches){ feed->core, feed->nodes, feed,
					notices,    upcalls,	 .fanotify_fd = -1 };
	fs_inotify_init(&watches->inotify, feed);
}

void fs_watches_destroy(struct fs_watches *watches)
{
	fs_table_free(&watches->table);
}

int fs_watch_new_group(void)
{
	return fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_FID | FAN_REPORT_DFID_NAME,
			     O_RDONLY);
}

void fs_watches_start(struct fs_watches *watches)
{
	int given_fd = bh_take_fd(&watches->core->config.watch_group_fd);

	watches->fanotify_fd = given_fd > 0 ? given_fd : fs_watch_new_group();
	if (watches->fanotify_fd < 0) {
		bh_info("cannot watch the host's changes to files: fanotify: %s", strerror(errno));
		return;
	}
	/* FAN_RENAME came with Linux 5.17. A mask is checked before the descriptor is. */
	(void)fanotify_mark(watches->fanotify_fd, FAN_MARK_ADD, FAN_RENAME, -1, NULL);
	watches->mask = DIR_EVENTS | (errno == EINVAL ? FAN_MOVE : FAN_RENAME);
	if (watches->nodes->root->mount.local)
		fs_watch_attach(watches, watches->nodes->root, watches->core->root_fd->fd);
}

void fs_watches_clear(struct fs_watches *watches)
{
	struct fs_node *root = watches->nodes->root;

	if (root) {
		fs_watch_detach(watches, root);
		root->coherent = false;
	}
	bh_closep(&watches->fanotify_fd);
	fs_inotify_clear(&watches->inotify);
	watches->marks = 0;
	watches->watchers = FS_WATCHERS_IRRELEVANT;
}

/* Tells whether a node may get a mark. Directories matter more, so files get only half. */
static bool fanotify_has_room(const struct fs_watches *watches, const struct fs_node *node)
{
	return watches->fanotify_fd >= 0 &&
	       watches->table.count < (fs_is_dir(node) ? WATCHES_MAX : WATCHES_MAX / 2);
}

bool fs_watch_has_room(const struct fs_watches *watches, const struct fs_node *node)
{
	return fanotify_has_room(watches, node) ||
	       ((fs_is_dir(node) || node->mount_root) &&
		(fs_inotify_has_room(&watches->inotify) || !node->watch_failed));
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

/* Locked. Removes all marks. Removing one takes a path, so marks pile up after their nodes go. */
static void start_over(struct fs_watches *watches)
{
	struct fs_node *node;

	(void)fanotify_mark(watches->fanotify_fd, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
	watches->marks = 0;
	watches->epoch++;
	for (uint32_t cursor = 0; (node = fs_ids_next(&watches->nodes->ids, &cursor));) {
		fs_watch_detach(watches, node);
		node->coherent = false;
	}
	fs_feed_lost(watches->feed);
	fs_feed_deliver(watches->feed);
}

/* Locked. */
static void join(struct fs_watches *watches, struct fs_node *node, const struct key *key, int wd)
{
	struct fs_watch *watch = find_watch(watches, key);

	if (!watch) {
		watch = bh_alloc(1, sizeof(*watch) + key_size(key));
		memcpy(watch->key, key, key_size(key));
		fs_table_add(&watches->table, &watch->link, fs_hash(0, key, key_size(key)));
		watch->wd = wd;
		if (wd < 0)
			watches->marks++;
		else
			fs_inotify_hold(&watches->inotify);
	}
	node->watch = watch;
	node->coherent = fs_watch_is_complete(node);
	LL_PREPEND2(watch->nodes, node, next_alias);
}

static bool add_mark(struct fs_watches *watches, const struct fs_node *node, int fd,
		     struct key *key)
{
	bool has_room;

	fs_lock(watches->core);
	has_room = fanotify_has_room(watches, node);
	fs_unlock(watches->core);
	return has_room && read_key(fd, key) &&
	       fanotify_mark(watches->fanotify_fd, FAN_MARK_ADD,
			     fs_is_dir(node) ? watches->mask : FILE_EVENTS, AT_FDCWD,
			     fs_fd_path(fd).text) == 0;
}

/*
 * Tells whether to fall back on inotify for a node. Where fanotify fails on a local file system, it
 * fails for every sandbox on the host. They would use up the user's inotify instances, and exit
 * more slowly, so this waits until the guest has a watcher.
 */
static bool may_use_inotify(struct fs_watches *watches, const struct fs_node *node)
{
	fs_guard(watches->core);

	if (!fs_is_dir(node) && !node->mount_root)
		return false;
	if (node->mount.local && watches->watchers == FS_WATCHERS_IRRELEVANT)
		watches->watchers = FS_WATCHERS_NONE_YET;
	return !node->mount.local || watches->watchers == FS_WATCHERS_FOUND;
}

/* It asks only soon after a brief timeout was given, since adding a watch reads attributes. */
bool fs_watch_seek_watchers(struct fs_watches *watches)
{
	if (watches->watchers != FS_WATCHERS_NONE_YET ||
	    bh_now_ms() - watches->nodes->brief_ms > 3 * (int64_t)FS_BRIEF_TIMEOUT_MS)
		return false;
	fs_feed_add(watches->feed, FS_FEED_SEEK_WATCHERS, NULL, NULL);
	return true;
}

/* The sweep looks each node up again, which starts its watch. */
void fs_watch_note_watchers(struct fs_watches *watches)
{
	struct fs_node *node;

	if (watches->watchers != FS_WATCHERS_NONE_YET)
		return;
	watches->watchers = FS_WATCHERS_FOUND;
	for (uint32_t cursor = 0; (node = fs_ids_next(&watches->nodes->ids, &cursor));) {
		if (!node->coherent)
			fs_missed_node(&watches->feed->missed, node);
	}
	fs_feed_add_sweep(watches->feed, BH_FOREVER);
}

/* Tells a node's watchers, and the user, that the host has no watch to spare for it. */
static void report_watch_failure(struct fs_watches *watches, struct fs_node *node)
{
	fs_guard(watches->core);

	if (watches->watchers != FS_WATCHERS_FOUND) {
		watches->watchers = FS_WATCHERS_NONE_YET;
		return;
	}
	if (!node->watch_failed)
		fs_missed_node(&watches->feed->missed, node);
	node->watch_failed = true;
	fs_notice(watches->notices, NULL,
		  "the host's changes in some directories raise no inotify events: share fewer, or "
		  "raise the host's fs.fanotify and fs.inotify limits");
}

bool fs_watch_attach(struct fs_watches *watches, struct fs_node *node, int fd)
{
	unsigned epoch = watches->epoch;
	struct key key;
	int wd = -1;

	if (!add_mark(watches, node, fd, &key)) {
		wd = may_use_inotify(watches, node) ? fs_inotify_add(&watches->inotify, fd)
						    : -EAGAIN;
		if (wd == -ENOSPC || wd == -EMFILE)
			report_watch_failure(watches, node);
		if (wd < 0)
			return false;
		key = inotify_key(wd);
	}
	fs_guard(watches->core);
	if (watches->marks >= MARKS_MAX)
		start_over(watches);
	if (!node->watch && epoch == watches->epoch)
		join(watches, node, &key, wd);
	return node->watch;
}

void fs_watch_opens(struct fs_watches *watches, int fd, bool wanted)
{
	(void)fanotify_mark(watches->fanotify_fd, wanted ? FAN_MARK_ADD : FAN_MARK_REMOVE, FAN_OPEN,
			    fd, NULL);
}

void fs_watch_detach(struct fs_watches *watches, struct fs_node *node)
{
	struct fs_watch *watch = bh_take(&node->watch);

	if (!watch)
		return;
	LL_DELETE2(watch->nodes, node, next_alias);
	node->next_alias = NULL;
	if (!watch->nodes) {
		if (watch->wd >= 0)
			fs_inotify_release(&watches->inotify, watch->wd);
		fs_table_remove(&watches->table, &watch->link);
		free(watch);
	}
}

struct fs_node *fs_watch_first_alias(const struct fs_node *dir)
{
	return dir->watch ? dir->watch->nodes : NULL;
}

static void read_record(struct fs_watches *watches, uint8_t type, struct bh_reader *record,
			struct event *event)
{
	struct fs_watch *watch;
	struct key key;

	bh_read(record, &key, offsetof(struct key, handle));
	if (key.handle_size > sizeof(key.handle))
		return;
	bh_read(record, key.handle, key.handle_size);
	watch = find_watch(watches, &key);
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

static void report_write(struct fs_watches *watches, struct fs_node *dir, const char *name,
			 uint64_t mask)
{
	struct fs_name *known = fs_name_find(watches->nodes, dir, name);
	unsigned flags = write_flags(mask);

	if (known && mask & FAN_OPEN)
		watches->upcalls->opened_externally(watches->upcalls->context, known->node);
	if (known && flags & FS_FEED_DATA)
		fs_mapped_note_external_write(known->node);
	if (known && S_ISREG(known->node->identity.type) && flags & FS_FEED_DATA)
		known->node->version = 0;
	else if (known && !S_ISREG(known->node->identity.type))
		flags &= ~(FS_FEED_DATA | FS_FEED_CLOSE);
	if (flags)
		fs_feed_add_full(watches->feed, FS_FEED_WRITE,
				 flags | (mask & FAN_ONDIR ? FS_FEED_DIR : 0), dir, name, NULL,
				 NULL);
}

/*
 * Queues the changes to one name. fanotify merges a name's events, without their order or count.
 * What the guest knows suggests which came first, and the host's directory decides which is last.
 */
static void report_name(struct fs_watches *watches, struct fs_node *dir, const struct event *event)
{
	struct fs_node *to_dir = node_in_mount(event->to_dir, dir);
	unsigned flags = event->mask & FAN_ONDIR ? FS_FEED_DIR : 0;
	bool removed = event->mask & (FAN_DELETE | FAN_MOVED_FROM | (to_dir ? 0 : FAN_RENAME));
	bool created = event->mask & (FAN_CREATE | FAN_MOVED_TO);
	bool removed_first = removed && created && fs_name_find(watches->nodes, dir, event->name);

	if (removed_first)
		fs_feed_add_full(watches->feed, FS_FEED_REMOVE, flags, dir, event->name, NULL,
				 NULL);
	if (created)
		fs_feed_add_full(watches->feed, FS_FEED_CREATE, flags, dir, event->name, NULL,
				 NULL);
	report_write(watches, dir, event->name, event->mask);
	if (removed && !removed_first)
		fs_feed_add_full(watches->feed, FS_FEED_REMOVE, flags, dir, event->name, NULL,
				 NULL);
	if (removed && created)
		fs_feed_add_full(watches->feed, removed_first ? FS_FEED_REMOVE : FS_FEED_CREATE,
				 flags | FS_CHANGE_IF_TRUE, dir, event->name, NULL, NULL);
	if (to_dir)
		fs_feed_add_full(watches->feed, FS_FEED_MOVE, flags, dir, event->name, to_dir,
				 event->to);
}

static void report_self(struct fs_watches *watches, const struct fs_node *node, uint64_t mask)
{
	struct fs_name *name;

	DL_FOREACH(node->names, name)
		report_write(watches, name->dir, name->text, mask);
}

static void report(struct fs_watches *watches, const struct event *event)
{
	unsigned flags = event->mask & FAN_ONDIR ? FS_FEED_DIR : 0;
	struct fs_node *node;

	for (node = event->dir ? event->dir->nodes : NULL; node; node = node->next_alias) {
		if (bh_streq(event->name, "."))
			report_self(watches, node, event->mask);
		else
			report_name(watches, node, event);
	}
	for (node = event->to_dir ? event->to_dir->nodes : NULL; node; node = node->next_alias) {
		if (!node_in_mount(event->dir, node))
			fs_feed_add_full(watches->feed, FS_FEED_CREATE, flags, node, event->to,
					 NULL, NULL);
	}
	for (node = event->file ? event->file->nodes : NULL; node; node = node->next_alias)
		report_self(watches, node, event->mask);
}

/* Queues one of inotify's events. inotify and fanotify give an event the same bit. */
static void report_inotify(void *context, uint32_t mask, int wd, const char *name, int to_wd,
			   const char *to)
{
	struct fs_watches *watches = context;
	const struct key key = inotify_key(wd), to_key = inotify_key(to_wd);
	struct event event = {
		.mask = to ? (mask & ~IN_MOVED_FROM) | FAN_RENAME : mask,
		.dir = find_watch(watches, &key),
		.to_dir = find_watch(watches, &to_key),
		.name = *name ? name : ".",
		.to = to,
	};

	/* The host has ended the watch. The next lookup of the file starts another. */
	while (mask & IN_IGNORED && (event.dir = find_watch(watches, &key)))
		fs_watch_detach(watches, event.dir->nodes);
	report(watches, &event);
}

void fs_watch_note_own(struct fs_watches *watches, const struct fs_node *node, const char *name,
		       unsigned kind, unsigned flags)
{
	const uint32_t masks[] = {
		[FS_FEED_CREATE] = IN_CREATE | IN_ATTRIB,
		[FS_FEED_REMOVE] = IN_DELETE,
		[FS_FEED_MOVE] = IN_MOVE,
		[FS_FEED_WRITE] = flags == FS_FEED_CLOSE ? IN_CLOSE_WRITE : IN_MODIFY | IN_ATTRIB,
	};

	if (node->watch && node->watch->wd >= 0)
		fs_inotify_discard(&watches->inotify, node->watch->wd, name, masks[kind]);
}

static void read_event(struct fs_watches *watches, uint64_t mask, struct bh_reader *records)
{
	struct event event = { .mask = mask };

	while (records->left > 0 && !records->overrun) {
		struct fanotify_event_info_header header;
		struct bh_reader record = { 0 };

		bh_read(records, &header, sizeof(header));
		record.left = header.len - sizeof(header);
		record.next = bh_read_view(records, record.left);
		if (record.next)
			read_record(watches, header.info_type, &record, &event);
	}
	report(watches, &event);
}

/* Queues the host's events in a buffer. Returns true if there was any. */
static bool read_events(struct fs_watches *watches, struct bh_reader *events)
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
			fs_feed_lost(watches->feed);
		else if (records.next && header.pid != own_pid)
			read_event(watches, header.mask, &records);
		foreign |= header.pid != own_pid;
	}
	return foreign;
}

enum fs_events fs_watch_collect(struct fs_watches *watches)
{
	enum fs_events origin = FS_EVENTS_NONE;
	uint8_t buffer[16 * BH_KIB];

	for (int i = 0; i < READS_MAX && watches->fanotify_fd >= 0; i++) {
		ssize_t size = read(watches->fanotify_fd, buffer, sizeof(buffer));
		struct bh_reader events = { .next = buffer, .left = (size_t)size };

		if (size <= 0)
			break;
		if (read_events(watches, &events))
			origin = FS_EVENTS_HOST;
		else if (origin == FS_EVENTS_NONE)
			origin = FS_EVENTS_OWN;
	}
	if (fs_inotify_collect(&watches->inotify, false, report_inotify, watches))
		origin = FS_EVENTS_HOST;
	fs_feed_deliver(watches->feed);
	return origin;
}

void fs_watch_flush(struct fs_watches *watches)
{
	fs_inotify_collect(&watches->inotify, true, report_inotify, watches);
}

bool fs_watch_must_catch_up(struct fs_watches *watches, struct fs_node *node)
{
	if (!watches->feed->replayer_pid)
		return false;
	fs_watch_collect(watches);
	if (!node->coherent)
		fs_feed_add_file(watches->feed, node, FS_FEED_DATA);
	return fs_feed_has_pending(watches->feed);
}
