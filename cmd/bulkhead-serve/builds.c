#include "builds.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "fetch.h"
#include "json/json.h"
#include "protocol/serve_launch.h"
#include "snapshots.h"
#include "table.h"
#include "tags.h"
#include "uploads.h"

#define RECORD_VERSION 1
#define RECORD_FILE "build.json"
#define LOG_FILE "log"
#define MEMORY_MIN_MIB 128
#define REASON_LENGTH_MAX 2000
#define RUNNING_MAX 32 /* these two are for each key */
#define KEPT_MAX 128

/* Held from the reading of a record to its saving, and never while a sandbox's lock is awaited. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

char *builds_spell_id(const char *digits)
{
	return bh_format("%.8s-%.4s-4%.3s-8%.3s-%.12s", digits, digits + 8, digits + 13,
			 digits + 17, digits + 20);
}

static char *folder_of(const char *owner, const char *id)
{
	return bh_format("%s/" BROKER_FOLDER "/builds/%s/%s", broker.host.store->path, owner, id);
}

char *builds_path(const char *owner, const Serve__Build *build, const char *file)
{
	bh_auto(bh_freep) char *folder = folder_of(owner, build->id);

	return bh_format("%s/%s", folder, file);
}

void builds_audit(const struct request *request, const char *action, const char *path,
		  const struct bh_err *failure)
{
	const Serve__BuildCall *asked = request->call->build;

	broker_audit(
		(struct audit_event){ AUDIT_REQUEST, .address = request->call->peer,
				      .owner = request->owner, .action = action, .path = path,
				      .build = asked && asked->id ? asked->id : request->created },
		failure);
}

static int refuse_missing(const char *id, struct bh_err *err)
{
	return bh_refuse(err, ENOENT, "the build \"%.64s\" was not found", id);
}

static int load(const char *owner, const char *id, Serve__Build **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = folder_of(owner, id);
	bh_auto(bh_freep) char *path = bh_format("%s/" RECORD_FILE, folder);
	bh_auto(bh_message_freep) Serve__Build *build = NULL;

	if (strlen(id) != SERVE_BUILD_ID_LENGTH || id[strspn(id, "0123456789abcdef-")])
		return refuse_missing(id, err);
	if (json_load(AT_FDCWD, path, &serve__build__descriptor, 0, &build, err) < 0)
		return err->code == ENOENT ? refuse_missing(id, err) : broker_fault(err);
	if (build->version != RECORD_VERSION)
		return bh_refuse(
			err, EIO,
			"the build's record has version %u, and this release reads version %d",
			build->version, RECORD_VERSION);
	*out = bh_take(&build);
	return 0;
}

static int save(const char *owner, const Serve__Build *build, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = builds_path(owner, build, RECORD_FILE);
	bh_auto(bh_freep) char *text = json_encode(build, JSON_PRETTY);

	return bh_replace_file_synced(path, text, strlen(text), 0600, err) < 0 ? broker_fault(err)
									       : 0;
}

static int find(const struct request *request, Serve__Build **out, struct bh_err *err)
{
	const char *id = request->call->build ? request->call->build->id ?: "" : "";

	if (load(request->owner, id, out, err) < 0)
		return bh_err_result(err);
	return bh_streq((*out)->name, request->call->id) ? 0 : refuse_missing(id, err);
}

int builds_find_running(const struct request *request, Serve__Build **out, struct bh_err *err)
{
	if (find(request, out, err) < 0)
		return bh_err_result(err);
	if ((*out)->status != SERVE__BUILD__STATUS__building)
		return bh_refuse(err, EBUSY, "the build has ended");
	return 0;
}

struct build_list {
	Serve__Build **items; /* newest first */
	size_t count;
};

static void build_list_free(struct build_list *list)
{
	while (list->count > 0)
		bh_message_free(list->items[--list->count]);
	free(list->items);
}

static void build_list_add(struct build_list *list, Serve__Build *build)
{
	size_t at = list->count++;

	list->items = bh_realloc(list->items, list->count, sizeof(void *));
	for (; at > 0 && list->items[at - 1]->created_ns < build->created_ns; at--)
		list->items[at] = list->items[at - 1];
	list->items[at] = build;
}

static struct build_list list_builds(const char *owner)
{
	bh_auto(bh_freep) char *folder = folder_of(owner, "");
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);
	struct build_list list = { 0 };
	struct bh_err ignored;

	for (struct dirent *found; dir && (found = bh_next_entry(dir));) {
		Serve__Build *build = NULL;

		load(owner, found->d_name, &build, &ignored);
		if (build)
			build_list_add(&list, build);
	}
	return list;
}

static bool is_open(const Serve__Build *build)
{
	return build->status == SERVE__BUILD__STATUS__waiting ||
	       build->status == SERVE__BUILD__STATUS__building;
}

int builds_check_open(const char *owner, const char *name, struct bh_err *err)
{
	bh_auto(build_list_free) struct build_list list = list_builds(owner);

	for (size_t i = 0; i < list.count; i++)
		if (is_open(list.items[i]) && bh_streq(list.items[i]->name, name))
			return 0;
	return bh_refuse(err, ENOENT, "the template \"%.255s\" is not being built", name ?: "");
}

int builds_find_any(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = folder_of(request->owner, "");

	return access(folder, F_OK) == 0
		       ? 0
		       : bh_refuse(err, ENOENT, "this key has built nothing here");
}

/* Needs the lock. */
static void forget_old_builds(const char *owner)
{
	bh_auto(build_list_free) struct build_list list = list_builds(owner);
	struct bh_err err;

	for (size_t i = KEPT_MAX; i < list.count; i++) {
		bh_auto(bh_freep) char *folder = folder_of(owner, list.items[i]->id);

		if (list.items[i]->status != SERVE__BUILD__STATUS__building &&
		    bh_remove_tree(AT_FDCWD, folder, &err) < 0)
			bh_warn("%s", err.text);
	}
}

static int choose_size(const Serve__Body *body, Serve__Size *size, struct bh_err *err)
{
	const Policy__Limits *limits = broker.config->policy->limits;
	uint32_t cpus_max = bh_round_up(limits->cpu_millis, 1000) / 1000;
	uint32_t cpus = body->has_cpu_count ? body->cpu_count : cpus_max;

	if (body->min_free_disk_mb > 0)
		return bh_refuse(
			err, EINVAL,
			"bulkhead does not support minFreeDiskMb, since the server sets a disk's size: leave it out");
	if (cpus < 1 || cpus > cpus_max)
		return bh_refuse(err, EINVAL, "cpuCount must be from 1 to %u, the server's --cpus",
				 cpus_max);
	if (body->has_memory_mb &&
	    (body->memory_mb < MEMORY_MIN_MIB || body->memory_mb > limits->memory_mib))
		return bh_refuse(err, EINVAL,
				 "memoryMB must be from %d to %u, the server's --memory",
				 MEMORY_MIN_MIB, limits->memory_mib);
	size->cpu_millis = bh_min(cpus * 1000, limits->cpu_millis);
	size->memory_mib = body->has_memory_mb ? body->memory_mb : limits->memory_mib;
	return 0;
}

static int choose_tags(const Serve__Body *body, Serve__Build *build, struct bh_err *err)
{
	if (tags_check_name(build->name, err) < 0 ||
	    (body->name && strchr(body->name, ':') &&
	     tags_add(build->name, body->name, &build->tags, &build->n_tags, err) < 0))
		return bh_err_result(err);
	for (size_t i = 0; i < body->n_tags; i++)
		if (tags_add(build->name, body->tags[i], &build->tags, &build->n_tags, err) < 0)
			return bh_err_result(err);
	if (build->n_tags == 0)
		bh_strings_add(&build->tags, &build->n_tags, SERVE_DEFAULT_TAG);
	return 0;
}

static Serve__Build *new_build(const char *name)
{
	Serve__Build *build = bh_message_new(&serve__build__descriptor);
	bh_auto(bh_freep) char *random = keys_new_token();
	bh_auto(bh_freep) char *number =
		bh_format("%0*u", SERVE_REPLICA_DIGITS, broker.config->replica);

	build->version = RECORD_VERSION;
	build->id = builds_spell_id(random);
	memcpy(build->id + SERVE_BUILD_ID_LENGTH - SERVE_REPLICA_DIGITS, number,
	       SERVE_REPLICA_DIGITS);
	build->name = bh_strdup(name);
	build->size = bh_message_new(&serve__size__descriptor);
	build->created_ns = bh_clock_ns(CLOCK_REALTIME);
	build->status = SERVE__BUILD__STATUS__waiting;
	return build;
}

static int add(const char *owner, const Serve__Build *build, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = folder_of(owner, build->id);
	bh_guard(&lock);

	if (bh_make_dirs(folder, 0700, err) < 0)
		return broker_fault(err);
	forget_old_builds(owner);
	return save(owner, build, err);
}

int builds_request(struct request *request, struct bh_err *err)
{
	Serve__BuildReport *reply = bh_message_new(&serve__build_report__descriptor);
	Serve__Build *build = reply->build = new_build(request->call->id ?: "");

	request->reply = reply;
	if (choose_tags(request->body, build, err) < 0 ||
	    choose_size(request->body, build->size, err) < 0 ||
	    tags_check_room(request->owner, build->name, build->tags, build->n_tags, err) < 0 ||
	    add(request->owner, build, err) < 0)
		return bh_err_result(err);
	request->created = bh_strdup(build->id);
	return 0;
}

static size_t count_running(const char *owner)
{
	bh_auto(build_list_free) struct build_list list = list_builds(owner);
	size_t count = 0;

	for (size_t i = 0; i < list.count; i++)
		count += list.items[i]->status == SERVE__BUILD__STATUS__building;
	return count;
}

int builds_start(struct request *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	bh_guard(&lock);

	if (find(request, &build, err) < 0)
		return bh_err_result(err);
	if (!request->call->build->recipe)
		return bh_refuse(err, EINVAL, "the build's recipe is missing");
	if (build->status != SERVE__BUILD__STATUS__waiting)
		return bh_refuse(err, EINVAL, "the build is not waiting: request a new one");
	if (count_running(request->owner) >= RUNNING_MAX)
		return bh_refuse(err, EDQUOT, "this key may run %d builds at once: wait for one",
				 RUNNING_MAX);
	build->status = SERVE__BUILD__STATUS__building;
	return save(request->owner, build, err);
}

int builds_log(struct request *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	bh_auto(bh_freep) char *path = NULL;
	bh_auto(bh_closep) int fd = -1;
	const ProtobufCBinaryData *data;
	struct stat log;
	int result;

	if (builds_find_running(request, &build, err) < 0)
		return bh_err_result(err);
	data = &request->call->build->data;
	path = builds_path(request->owner, build, LOG_FILE);
	fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	result = fd < 0 || fstat(fd, &log) < 0 ? -errno : 0;
	if (result == 0 && log.st_size + data->len <= SERVE_BUILD_LOG_MAX)
		result = bh_write_all(fd, data->data, data->len);
	return result < 0 && bh_fail(err, -result, "write %s", path) ? broker_fault(err) : 0;
}

/* The record is read first, so the log of a build that shows as ended is whole. */
int builds_get(struct request *request, struct bh_err *err)
{
	Serve__BuildReport *reply = bh_message_new(&serve__build_report__descriptor);
	bh_auto(bh_buf_free) struct bh_buf log = { 0 };
	bh_auto(bh_freep) char *path = NULL;

	request->reply = reply;
	if (find(request, &reply->build, err) < 0)
		return bh_err_result(err);
	path = builds_path(request->owner, reply->build, LOG_FILE);
	if (bh_read_file(AT_FDCWD, path, SERVE_BUILD_LOG_MAX, &log, err) < 0 && err->code != ENOENT)
		return broker_fault(err);
	reply->has_log = true;
	reply->log = (ProtobufCBinaryData){ log.size, bh_take(&log.data) };
	return 0;
}

int builds_note_sandbox(const struct request *request, const char *id, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	bh_guard(&lock);

	if (builds_find_running(request, &build, err) < 0)
		return bh_err_result(err);
	if (build->sandbox_id)
		return bh_refuse(err, EBUSY, "the build has its sandbox");
	build->sandbox_id = bh_strdup(id);
	return save(request->owner, build, err);
}

/* Needs the lock. With no message, the build is ready. */
static int end(const char *owner, Serve__Build *build, const char *message, const char *step,
	       struct bh_err *err)
{
	build->status = message ? SERVE__BUILD__STATUS__error : SERVE__BUILD__STATUS__ready;
	if (message) {
		build->reason = bh_message_new(&serve__reason__descriptor);
		build->reason->message = bh_format("%.*s", REASON_LENGTH_MAX, message);
		build->reason->step = step ? bh_format("%.16s", step) : NULL;
	}
	broker_audit((struct audit_event){ AUDIT_REQUEST, .sandbox = build->sandbox_id,
					   .owner = owner, .build = build->id, .path = build->name,
					   .action = message ? "build_failed" : "build_ready" },
		     NULL);
	return save(owner, build, err);
}

int builds_succeed(const struct request *request, const struct store_entry *image,
		   struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	const char *owner = request->owner;
	bh_guard(&lock);

	if (builds_find_running(request, &build, err) < 0 ||
	    tags_check_room(owner, build->name, build->tags, build->n_tags, err) < 0 ||
	    tags_point(owner, build->name, build->tags, build->n_tags, image, err) < 0)
		return bh_err_result(err);
	return end(owner, build, NULL, NULL, err);
}

int builds_fail(const struct request *request, const Serve__Reason *reason, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Build *build = NULL;
	bh_guard(&lock);

	if (builds_find_running(request, &build, err) < 0)
		return bh_err_result(err);
	return end(request->owner, build, reason->message ?: "", reason->step, err);
}

void builds_clean_up(const char *owner, const Serve__Build *build)
{
	Serve__Call call = SERVE__CALL__INIT;
	struct bh_err ignored; /* a fault is logged, and the sandbox has a timeout */

	call.id = build->sandbox_id;
	life_kill(&(struct request){ &call, .owner = owner }, &ignored);
	fetch_clean_up(owner, build);
	uploads_release(owner, build);
}

/* With no name it ends those that run, of any template. Returns them. */
static struct build_list mark_cut_off(const char *owner, const char *name, const char *message)
{
	bh_guard(&lock);
	bh_auto(build_list_free) struct build_list all = list_builds(owner);
	struct build_list ended = { 0 };
	struct bh_err ignored; /* it is logged */

	for (size_t i = 0; i < all.count; i++) {
		Serve__Build *build = all.items[i];

		if (name ? is_open(build) && bh_streq(build->name, name)
			 : build->status == SERVE__BUILD__STATUS__building) {
			end(owner, build, message, NULL, &ignored);
			build_list_add(&ended, bh_take(&all.items[i]));
		}
	}
	return ended;
}

static int cut_off(const char *owner, const char *name, const char *message)
{
	bh_auto(build_list_free) struct build_list ended = mark_cut_off(owner, name, message);

	for (size_t i = 0; i < ended.count; i++)
		builds_clean_up(owner, ended.items[i]);
	return (int)ended.count;
}

int builds_cancel(const char *owner, const char *name)
{
	return cut_off(owner, name, "the template was deleted");
}

void builds_abandon(void)
{
	bh_auto(bh_freep) char *top = folder_of("", "");
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, top);

	for (struct dirent *found; dir && (found = bh_next_entry(dir));) {
		cut_off(found->d_name, NULL,
			"the server has stopped during the build: build it again");
		uploads_sweep(found->d_name);
	}
}
