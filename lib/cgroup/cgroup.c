#include "cgroup/cgroup.h"

#include <sys/random.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "base/thread.h"
#include "cgroup/hierarchy.h"
#include "cgroup/oom.h"
#include "cgroup/systemd.h"
#include "oci/cgroup_files.h"

#define OWNER_SIZE 256

struct cgroup {
	pthread_mutex_t lock;
	bool unified;
	bool made;
	uint64_t foreign_oom_kills; /* from before our time, or staged */
	struct hierarchies hierarchies;
	struct scope scope; /* its unit is NULL without systemd */
	Cgroup__Record *record;
};

/*
 * Returns the id with a random suffix. Ids are unique only within one state directory, and cgroups
 * are the whole host's.
 */
static char *unique_name(const char *id)
{
	uint32_t salt = (uint32_t)getpid();
	char *name;

	if (getrandom(&salt, sizeof(salt), GRND_NONBLOCK) < 0)
		bh_debug("no random bytes yet: the cgroup is named after the pid");
	name = bh_format("%.200s-%08x", id, salt);
	for (char *plus = name; (plus = strchr(plus, '+'));) /* not allowed in a unit's name */
		*plus = '_';
	return name;
}

/* Appends path to base. As in runc, ".." climbs no higher than where it started. */
static char *descend(const char *base, const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	struct bh_buf out = { 0 };
	char *rest = copy, *part;

	bh_buf_printf(&out, "%s", base);
	while ((part = strsep(&rest, "/"))) {
		if (!bh_streq(part, "..")) {
			if (*part && !bh_streq(part, "."))
				bh_buf_printf(&out, "/%s", part);
		} else if (out.size > strlen(base)) {
			out.size = strrchr(bh_buf_text(&out), '/') - bh_buf_text(&out);
			out.data[out.size] = '\0';
		}
	}
	return (char *)out.data;
}

/*
 * Returns the cgroup that a path is relative to. On v2 that is the parent of the caller's, which
 * holds a process and so can have no children with limits.
 */
static char *base_of(const struct cgroup *cgroup, const struct hierarchy *h, const char *path)
{
	if (*path == '/' || bh_streq(h->path, h->mount))
		return bh_strdup(h->mount);
	return cgroup->unified ? cgroupfs_parent(h->path) : bh_strdup(h->path);
}

static int place(struct cgroup *cgroup, const char *path, bool optional, struct bh_err *err)
{
	for (size_t i = cgroup->hierarchies.count; i-- > 0;) {
		struct hierarchy *h = &cgroup->hierarchies.items[i];
		bh_auto(bh_freep) char *base = base_of(cgroup, h, path);

		free(h->path);
		h->path = descend(base, path);
		if (bh_streq(h->path, base))
			return bh_refuse(
				err, EINVAL,
				"cgroupsPath \"%s\" names no new cgroup: name one below it", path);
		if (optional && eaccess(base, W_OK) < 0)
			hierarchies_drop(&cgroup->hierarchies, i);
		else if (cgroupfs_has_processes(h->path))
			return bh_refuse(
				err, EBUSY,
				"container's cgroup is not empty: %s: end its processes, or set another cgroupsPath",
				h->path);
		else if (hierarchy_is_frozen(h))
			return bh_refuse(
				err, EBUSY,
				"thaw %s, or set another cgroupsPath: container's cgroup unexpectedly frozen",
				h->path);
	}
	return 0;
}

/* Whether we lack the host's root. Rootless Podman runs us as root of a user namespace. */
static bool is_rootless(void)
{
	return geteuid() != 0 || (getenv("XDG_RUNTIME_DIR") && bh_in_user_namespace());
}

static int place_scope(struct cgroup *cgroup, const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *manager = NULL;
	bh_auto(bh_freep) char *relative = NULL;
	bh_auto(bh_freep) char *absolute = NULL;

	cgroup->scope.user_bus = is_rootless();
	if (cgroup->scope.user_bus && !cgroup->unified)
		return bh_refuse(err, ENOTSUP, "cannot use rootless systemd cgroups on cgroup v1");
	if (scope_parse(path, &cgroup->scope, err) < 0 ||
	    scope_manager_path(&cgroup->scope, &manager, err) < 0)
		return bh_err_result(err);
	relative = scope_relative_path(&cgroup->scope);
	absolute = bh_format("/%s%s", manager, relative);
	return place(cgroup, absolute, false, err);
}

static int plan(struct cgroup *cgroup, const struct cgroup_config *config, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = unique_name(config->id);
	bh_auto(bh_freep) char *fallback =
		bh_format(config->systemd ? ":bulkhead:%s" : "bulkhead-%s", name);
	const char *path = config->path ?: fallback;

	if (hierarchies_find(&cgroup->hierarchies, err) < 0)
		return bh_err_result(err);
	if (config->path && cgroup->hierarchies.count == 0)
		return bh_refuse(err, ENOTSUP,
				 "cgroupsPath is set, but nothing is mounted at " CGROUP_ROOT);
	return config->systemd ? place_scope(cgroup, path, err)
			       : place(cgroup, path, !config->path, err);
}

/*
 * Returns the name of the attribute that records a cgroup's last owner. A stopped container's
 * cgroup may pass to another with the same path.
 */
static const char *owner_attribute(void)
{
	return cgroup_is_unified() ? "user.bulkhead" : "trusted.bulkhead";
}

/* Whether a sandbox other than the record's has marked it. */
static bool has_other_owner(const Cgroup__Record *record, const char *dir)
{
	char owner[OWNER_SIZE] = "";

	return record->owner && getxattr(dir, owner_attribute(), owner, sizeof(owner) - 1) > 0 &&
	       !bh_streq(owner, record->owner);
}

static Cgroup__Record *make_record(const struct cgroup *cgroup, const struct cgroup_config *config)
{
	Cgroup__Record *record = bh_message_new(&cgroup__record__descriptor);

	record->owner = config->path ? unique_name(config->id) : NULL;
	record->directories = bh_alloc(HIERARCHIES_MAX, sizeof(char *));
	for (size_t i = 0; i < cgroup->hierarchies.count; i++) {
		const char *path = cgroup->hierarchies.items[i].path;

		if (access(path, F_OK) < 0 || has_other_owner(record, path))
			record->directories[record->n_directories++] = bh_strdup(path);
	}
	record->unit = bh_strdup(cgroup->scope.unit);
	record->has_user_bus = record->user_bus = cgroup->scope.user_bus;
	return record;
}

int cgroup_plan(const struct cgroup_config *config, struct cgroup **out, struct bh_err *err)
{
	bh_auto(cgroup_freep) struct cgroup *cgroup = bh_new(struct cgroup);

	pthread_mutex_init(&cgroup->lock, NULL);
	cgroup->unified = cgroup_is_unified();
	if (plan(cgroup, config, err) < 0)
		return bh_err_result(err);
	cgroup->record = make_record(cgroup, config);
	*out = bh_take(&cgroup);
	return 0;
}

void cgroup_free(struct cgroup *cgroup)
{
	if (!cgroup)
		return;
	hierarchies_free(&cgroup->hierarchies);
	bh_message_free(cgroup->record);
	free(cgroup->scope.unit);
	free(cgroup->scope.slice);
	pthread_mutex_destroy(&cgroup->lock);
	free(cgroup);
}

const Cgroup__Record *cgroup_record(const struct cgroup *cgroup)
{
	return cgroup->record;
}

static uint64_t memory_limit_above(const struct hierarchy *h, const char *file)
{
	bh_auto(bh_freep) char *dir = bh_strdup(h->path);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	uint64_t lowest = UINT64_MAX;
	struct bh_err ignored; /* it is the root, or is yet to be made */

	while (strlen(dir) > strlen(h->mount)) {
		*strrchr(dir, '/') = '\0';
		if (cgroupfs_read(dir, file, &text, &ignored) == 0 &&
		    !bh_streq(bh_buf_text(&text), "max"))
			lowest = bh_min(lowest, strtoull(bh_buf_text(&text), NULL, 10));
	}
	return lowest;
}

uint64_t cgroup_memory_ceiling(const struct cgroup *cgroup)
{
	for (size_t i = 0; i < cgroup->hierarchies.count; i++) {
		const struct hierarchy *h = &cgroup->hierarchies.items[i];

		if (cgroup->unified || hierarchy_has(h, "memory"))
			return memory_limit_above(h, cgroup->unified ? "memory.max"
								     : "memory.limit_in_bytes");
	}
	return UINT64_MAX;
}

/*
 * Returns the directory that holds a controller's files, or NULL if the cgroup lacks the
 * controller.
 */
static const char *directory_of(const struct cgroup *cgroup, const char *controller)
{
	for (size_t i = 0; i < cgroup->hierarchies.count; i++) {
		const struct hierarchy *h = &cgroup->hierarchies.items[i];

		if (cgroup->unified
			    ? cgroupfs_lists(h->path, "cgroup.controllers", controller)
			    : hierarchy_has(h, bh_streq(controller, "io") ? "blkio" : controller))
			return h->path;
	}
	return NULL;
}

char *cgroup_available_cpus(const struct cgroup *cgroup)
{
	const char *dir = directory_of(cgroup, "cpuset");
	bh_auto(bh_freep) char *parent = dir ? cgroupfs_parent(dir) : NULL;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored;

	if (!parent ||
	    cgroupfs_read(parent, cgroup->unified ? "cpuset.cpus.effective" : "cpuset.cpus", &text,
			  &ignored) < 0)
		return NULL;
	return bh_strdup(bh_buf_text(&text));
}

static uint64_t count_oom_kills(const struct cgroup *cgroup)
{
	const char *dir = directory_of(cgroup, "memory");
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	if (!dir || cgroupfs_read(dir, cgroup->unified ? "memory.events" : "memory.oom_control",
				  &text, &err) < 0)
		return 0;
	return bh_keyed_number(bh_buf_text(&text), "oom_kill");
}

static void mark_as_ours(const Cgroup__Record *record)
{
	for (size_t i = 0; record->owner && i < record->n_directories; i++)
		setxattr(record->directories[i], owner_attribute(), record->owner,
			 strlen(record->owner), 0);
}

/* Makes the cgroup. On v1 systemd manages only some of the hierarchies, so we make the rest. */
static int make(struct cgroup *cgroup, pid_t pid, struct bh_err *err)
{
	if (cgroup->scope.unit && scope_start(&cgroup->scope, pid, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < cgroup->hierarchies.count; i++)
		if (!(cgroup->scope.unit && cgroup->unified) &&
		    hierarchy_make(&cgroup->hierarchies.items[i], err) < 0)
			return bh_err_result(err);
	mark_as_ours(cgroup->record);
	cgroup->made = true;
	cgroup->foreign_oom_kills = count_oom_kills(cgroup);
	return 0;
}

int cgroup_add(struct cgroup *cgroup, pid_t pid, struct bh_err *err)
{
	bh_guard(&cgroup->lock);

	if (!cgroup->made && make(cgroup, pid, err) < 0)
		return bh_wrap(err, "make the cgroup");
	for (size_t i = 0; i < cgroup->hierarchies.count; i++)
		if (cgroupfs_attach(cgroup->hierarchies.items[i].path, pid, err) < 0)
			return bh_err_result(err);
	return 0;
}

static int move_processes(const struct hierarchies *from, struct cgroup *to, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	char *rest, *pid;

	if (from->count > 0 && cgroupfs_read(from->items[0].path, "cgroup.procs", &list, err) < 0)
		return bh_err_result(err);
	for (rest = list.size ? (char *)list.data : NULL; (pid = strsep(&rest, "\n"));)
		if (cgroup_add(to, (pid_t)strtol(pid, NULL, 10), err) < 0 && err->code != ESRCH)
			return bh_err_result(err);
	return 0;
}

int cgroup_move(struct cgroup *cgroup, struct cgroup *to, struct bh_err *err)
{
	bh_guard(&cgroup->lock);

	if (move_processes(&cgroup->hierarchies, to, err) < 0)
		return bh_err_result(err);
	bh_swap(&cgroup->foreign_oom_kills, &to->foreign_oom_kills);
	bh_swap(&cgroup->hierarchies, &to->hierarchies);
	bh_swap(&cgroup->scope, &to->scope);
	bh_swap(&cgroup->record, &to->record);
	return 0;
}

bool cgroup_has(struct cgroup *cgroup, const char *controller)
{
	return directory_of(cgroup, controller);
}

static int write_value(const struct cgroup *cgroup, const struct cgroup_value *value,
		       struct bh_err *err)
{
	bh_auto(bh_freep) char *controller =
		bh_format("%.*s", (int)strcspn(value->file, "."), value->file);
	const char *dir = directory_of(cgroup, controller);
	bh_auto(bh_closep) int dir_fd = dir ? open(dir, O_PATH | O_CLOEXEC) : -1;

	if (!dir)
		return bh_refuse(
			err, ENOTSUP,
			"cannot set %s: the container could not join or create a cgroup with the %s controller",
			value->file, controller);
	if (dir_fd < 0)
		return bh_fail(err, errno, "open %s", dir);
	return cgroup_value_write(dir_fd, value, err);
}

int cgroup_set(struct cgroup *cgroup, const Oci__Resources *limits, struct bh_err *err)
{
	bh_auto(cgroup_values_free) struct cgroup_values values = { 0 };
	bh_guard(&cgroup->lock);

	if (limits->n_unified && !cgroup->unified)
		return bh_refuse(err, ENOTSUP, "cannot set %s on a host with cgroup v1",
				 limits->unified[0]->key);
	(cgroup->unified ? cgroup_limits_v2 : cgroup_limits_v1)(limits, &values);
	if (values.count && cgroup->scope.unit &&
	    scope_set(&cgroup->scope, limits, cgroup->unified, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < values.count; i++)
		if (write_value(cgroup, &values.items[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

int cgroup_stage_oom(struct cgroup *cgroup, struct bh_err *err)
{
	const char *dir = directory_of(cgroup, "memory");
	bh_guard(&cgroup->lock);
	uint64_t before = count_oom_kills(cgroup);
	int result;

	if (!dir)
		return 0; /* then nobody can be watching */
	result = cgroup->unified ? oom_stage_v2(dir, err) : oom_stage_v1(dir, err);
	cgroup->foreign_oom_kills += count_oom_kills(cgroup) > before;
	return result;
}

bool cgroup_ran_out_of_memory(struct cgroup *cgroup)
{
	bh_guard(&cgroup->lock);

	return count_oom_kills(cgroup) > cgroup->foreign_oom_kills;
}

void cgroup_set_oom_score(struct cgroup *cgroup, int adjustment)
{
	bh_auto(bh_freep) char *text = bh_format("%d", adjustment);
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_err err;
	char *rest, *pid;
	bh_guard(&cgroup->lock);

	if (cgroup->hierarchies.count == 0 ||
	    cgroupfs_read(cgroup->hierarchies.items[0].path, "cgroup.procs", &list, &err) < 0)
		return;
	rest = (char *)list.data;
	while ((pid = strsep(&rest, "\n"))) {
		bh_auto(bh_freep) char *path = bh_format("/proc/%s/oom_score_adj", pid);

		if (bh_write_setting(AT_FDCWD, path, text, &err) < 0)
			bh_debug("%s", err.text);
	}
}

static int remove_directory(const char *dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *holding = oom_holding_cgroup(dir);

	if (!bh_skip_prefix(dir, CGROUP_ROOT "/"))
		return bh_refuse(err, EINVAL, "%s is not a cgroup", dir);
	rmdir(holding);
	return cgroupfs_destroy(dir, err);
}

int cgroup_remove(const Cgroup__Record *record, struct bh_err *err)
{
	struct bh_err ignored;
	bool passed_on = false;
	int result = 0;

	if (!record)
		return 0;
	for (size_t i = 0; i < record->n_directories; i++) {
		if (has_other_owner(record, record->directories[i]))
			passed_on = true;
		else if (remove_directory(record->directories[i], result < 0 ? &ignored : err) < 0)
			result = bh_err_result(err);
	}
	/* systemd drops an empty scope by itself. Stopping it only frees the name sooner. */
	if (record->unit && !passed_on &&
	    scope_stop(&(struct scope){ .unit = record->unit, .user_bus = record->user_bus },
		       &ignored) < 0)
		bh_debug("%s", ignored.text);
	return result;
}
