/* Watches of folders, on inotify: as a stream, or as a watcher that keeps its events for a poll. */
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/random.h>
#include <utlist.h>

#include "agent/envd/request.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

#define KEPT_EVENTS_MAX 16384

static const struct {
	uint32_t mask;
	Envd__Event__Kind kind;
} event_kinds[] = {
	{ IN_CREATE | IN_MOVED_TO, ENVD__EVENT__KIND__CREATE },
	{ IN_MODIFY, ENVD__EVENT__KIND__WRITE },
	{ IN_DELETE | IN_DELETE_SELF, ENVD__EVENT__KIND__REMOVE },
	{ IN_MOVED_FROM | IN_MOVE_SELF, ENVD__EVENT__KIND__RENAME },
	{ IN_ATTRIB, ENVD__EVENT__KIND__CHMOD },
};

struct watch {
	int fd;
	char *top;
	bool recursive, with_entries;
	char **folders; /* by watch descriptor, each from the top */
	size_t folder_count;
	struct owners owners;
	Envd__Event **events; /* that have not been sent */
	size_t event_count;
};

struct watcher {
	struct watch watch;
	char *id;
	int stop_fd;
	pthread_t thread;
	struct bh_err failure; /* with a code, once it has failed */
	struct watcher *next;
};

static pthread_mutex_t watchers_lock = PTHREAD_MUTEX_INITIALIZER; /* and all that is in them */
static struct watcher *watchers;

static void drop_events(struct watch *watch)
{
	while (watch->event_count > 0)
		bh_message_free(watch->events[--watch->event_count]);
	free(bh_take(&watch->events));
}

static void watch_close(struct watch *watch)
{
	bh_closep(&watch->fd);
	while (watch->folder_count > 0)
		free(watch->folders[--watch->folder_count]);
	free(watch->folders);
	free(watch->top);
	owners_free(&watch->owners);
	drop_events(watch);
}

static int refuse_overflow(struct bh_err *err)
{
	return bh_refuse(err, EAGAIN, "events came faster than they were read, and some are lost");
}

static int add_event(struct watch *watch, Envd__Event__Kind kind, const char *name,
		     struct bh_err *err)
{
	bh_auto(bh_freep) char *path = entry_join(watch->top, name);
	Envd__Event *event;

	if (watch->event_count == KEPT_EVENTS_MAX)
		return refuse_overflow(err);
	event = bh_message_new(&envd__event__descriptor);
	event->kind = kind;
	event->name = bh_strdup(*name ? name : ".");
	if (watch->with_entries && kind != ENVD__EVENT__KIND__REMOVE &&
	    kind != ENVD__EVENT__KIND__RENAME)
		event->entry = entry_describe(path, &watch->owners);
	watch->events = bh_realloc(watch->events, watch->event_count + 1, sizeof(void *));
	watch->events[watch->event_count++] = event;
	return 0;
}

static int add_folder(struct watch *watch, const char *name, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = entry_join(watch->top, name);
	uint32_t mask = IN_ONLYDIR | (*name ? IN_DONT_FOLLOW : 0);
	int descriptor;

	for (size_t i = 0; i < bh_countof(event_kinds); i++)
		mask |= event_kinds[i].mask;
	descriptor = inotify_add_watch(watch->fd, path, mask);
	if (descriptor < 0)
		return *name && (errno == ENOENT || errno == ENOTDIR)
			       ? 0
			       : bh_fail(err, errno, "watch '%s'", path);
	while (watch->folder_count <= (size_t)descriptor)
		bh_strings_add(&watch->folders, &watch->folder_count, NULL);
	free(watch->folders[descriptor]);
	watch->folders[descriptor] = bh_strdup(name);
	return 0;
}

/* With is_new, what was made in the folder before its watch began is reported too. */
static int add_tree(struct watch *watch, const char *name, bool is_new, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = entry_join(watch->top, *name ? name : ".");
	bh_auto(bh_close_dirp) DIR *dir = NULL;

	if (add_folder(watch, name, err) < 0)
		return bh_err_result(err);
	dir = watch->recursive ? bh_open_dir(AT_FDCWD, path) : NULL;
	for (const struct dirent *found; dir && (found = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *child = entry_join(name, found->d_name);

		if ((is_new && add_event(watch, ENVD__EVENT__KIND__CREATE, child, err) < 0) ||
		    ((found->d_type == DT_DIR || found->d_type == DT_UNKNOWN) &&
		     add_tree(watch, child, is_new, err) < 0))
			return bh_err_result(err);
	}
	return 0;
}

static void forget_tree(struct watch *watch, const char *name)
{
	for (size_t i = 0; i < watch->folder_count; i++) {
		const char *rest =
			watch->folders[i] ? bh_skip_prefix(watch->folders[i], name) : NULL;

		if (rest && (*rest == '\0' || *rest == '/')) {
			inotify_rm_watch(watch->fd, (int)i);
			free(bh_take(&watch->folders[i]));
		}
	}
}

static int follow(struct watch *watch, const struct inotify_event *event, struct bh_err *err)
{
	const char *folder =
		(size_t)event->wd < watch->folder_count ? watch->folders[event->wd] : NULL;
	bh_auto(bh_freep) char *name = NULL;

	if (event->mask & IN_Q_OVERFLOW)
		return refuse_overflow(err);
	if (folder && (event->mask & IN_IGNORED))
		free(bh_take(&watch->folders[event->wd]));
	/* What happens to a subfolder itself is reported by its parent. */
	if (!folder || (event->mask & IN_IGNORED) || (*folder && event->len == 0))
		return 0;
	name = entry_join(folder, event->len ? event->name : "");
	for (size_t i = 0; i < bh_countof(event_kinds); i++)
		if ((event->mask & event_kinds[i].mask) &&
		    add_event(watch, event_kinds[i].kind, name, err) < 0)
			return bh_err_result(err);
	if (!watch->recursive || !(event->mask & IN_ISDIR))
		return 0;
	if (event->mask & IN_MOVED_FROM)
		forget_tree(watch, name);
	if (event->mask & (IN_CREATE | IN_MOVED_TO))
		return add_tree(watch, name, event->mask & IN_CREATE, err);
	return 0;
}

/* Takes in one batch of the kernel's events. Returns whether there was one, or -errno. */
static int watch_read(struct watch *watch, struct bh_err *err)
{
	_Alignas(struct inotify_event) char batch[16 * BH_KIB];
	ssize_t size = read(watch->fd, batch, sizeof(batch));
	const struct inotify_event *event;

	for (ssize_t at = 0; at < size; at += (ssize_t)(sizeof(*event) + event->len)) {
		event = (const void *)(batch + at);
		if (follow(watch, event, err) < 0)
			return bh_err_result(err);
	}
	return size > 0;
}

static int watch_open(struct watch *watch, const struct request *request, struct bh_err *err)
{
	watch->top = account_resolve(&request->account, request->asked->path ?: "");
	watch->recursive = request->asked->recursive;
	watch->with_entries = request->asked->with_entries;
	watch->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (watch->fd < 0)
		return bh_fail(err, errno, "start a watch");
	return files_check_folder(watch->top, err) ?: add_tree(watch, "", false, err);
}

/* Waits for events. Returns false once the other descriptor is ready instead. */
static bool watch_await(const struct watch *watch, int stop_fd)
{
	struct pollfd watched[] = { { watch->fd, POLLIN }, { stop_fd, POLLIN } };

	TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER));
	return !watched[1].revents;
}

static int send_events(const struct request *request, struct watch *watch, struct bh_err *err)
{
	Envd__Reply reply = ENVD__REPLY__INIT;

	for (size_t i = 0; i < watch->event_count; i++) {
		reply.event = watch->events[i];
		if (request_reply(request, &reply, err) < 0)
			return bh_err_result(err);
	}
	drop_events(watch);
	return 0;
}

int watch_stream(struct request *request, struct bh_err *err)
{
	bh_auto(watch_close) struct watch watch = { .fd = -1 };

	if (watch_open(&watch, request, err) < 0 || request_reply(request, NULL, err) < 0)
		return bh_err_result(err);
	while (watch_await(&watch, request->fd))
		if (watch_read(&watch, err) < 0 || send_events(request, &watch, err) < 0)
			return bh_err_result(err);
	return 0;
}

/* Needs the lock. */
static void catch_up(struct watcher *watcher)
{
	struct bh_err err;
	int result = 1;

	while (result > 0 && !watcher->failure.code)
		if ((result = watch_read(&watcher->watch, &err)) < 0)
			watcher->failure = err;
}

static void *keep_events(void *argument)
{
	struct watcher *watcher = argument;

	while (watch_await(&watcher->watch, watcher->stop_fd)) {
		bh_guard(&watchers_lock);

		catch_up(watcher);
		if (watcher->failure.code)
			break;
	}
	return NULL;
}

static void watcher_free(struct watcher *watcher)
{
	if (!watcher)
		return;
	watch_close(&watcher->watch);
	bh_closep(&watcher->stop_fd);
	free(watcher->id);
	free(watcher);
}
BH_DEFINE_AUTO(struct watcher *, watcher_free)

int watcher_add(struct request *request, struct bh_err *err)
{
	bh_auto(watcher_freep) struct watcher *watcher = bh_new(struct watcher);
	Envd__Reply reply = ENVD__REPLY__INIT;
	bh_auto(bh_freep) char *id = NULL;
	uint64_t random = 0;

	watcher->watch.fd = -1;
	watcher->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (watcher->stop_fd < 0 || getrandom(&random, sizeof(random), 0) < 0)
		return bh_fail(err, errno, "start a watcher");
	reply.watcher = id = bh_format("w%016" PRIx64, random);
	watcher->id = bh_strdup(id);
	if (watch_open(&watcher->watch, request, err) < 0 ||
	    bh_thread_start(&watcher->thread, keep_events, watcher, err) < 0)
		return bh_err_result(err);
	pthread_mutex_lock(&watchers_lock);
	LL_PREPEND(watchers, watcher);
	pthread_mutex_unlock(&watchers_lock);
	watcher = NULL;
	return request_reply(request, &reply, err);
}

/* Needs the lock. */
static struct watcher *find_watcher(const struct request *request, struct bh_err *err)
{
	for (struct watcher *watcher = watchers; watcher; watcher = watcher->next)
		if (bh_streq(watcher->id, request->asked->watcher))
			return watcher;
	bh_err_set(err, ENOENT, false, "watcher with id %s not found",
		   request->asked->watcher ?: "");
	return NULL;
}

/* A failure is reported once the events before it have been. */
static int take_events(const struct request *request, struct watch *out, struct bh_err *err)
{
	bh_guard(&watchers_lock);
	struct watcher *watcher = find_watcher(request, err);

	if (!watcher)
		return bh_err_result(err);
	catch_up(watcher);
	out->events = bh_take(&watcher->watch.events);
	out->event_count = watcher->watch.event_count;
	watcher->watch.event_count = 0;
	if (out->event_count > 0 || !watcher->failure.code)
		return 0;
	*err = watcher->failure;
	return bh_err_result(err);
}

int watcher_poll(struct request *request, struct bh_err *err)
{
	bh_auto(watch_close) struct watch taken = { .fd = -1 };

	return take_events(request, &taken, err)
		       ?: request_reply(request, NULL, err)
		       ?: send_events(request, &taken, err)
		       ?: request_finish(request, err);
}

int watcher_remove(struct request *request, struct bh_err *err)
{
	bh_auto(watcher_freep) struct watcher *watcher = NULL;

	pthread_mutex_lock(&watchers_lock);
	watcher = find_watcher(request, err);
	if (watcher)
		LL_DELETE(watchers, watcher);
	pthread_mutex_unlock(&watchers_lock);
	if (!watcher)
		return bh_err_result(err);
	eventfd_write(watcher->stop_fd, 1);
	pthread_join(watcher->thread, NULL);
	return request_reply(request, NULL, err);
}
