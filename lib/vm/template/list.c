/* Surveys and prunes the cache of templates. */
#include "vm/template/cache.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"

#define MANIFEST_MAX (64 * BH_KIB)

const char *template_status_name(enum template_status status)
{
	static const char *const names[] = {
		[TEMPLATE_READY] = "ready",
		[TEMPLATE_BUILDING] = "building",
		[TEMPLATE_STALE] = "stale",
		[TEMPLATE_DAMAGED] = "damaged",
	};

	return names[status];
}

void template_list_free(struct template_list *list)
{
	free(bh_take(&list->entries));
	list->count = 0;
}

static void append(struct template_list *list, const struct template_info *info)
{
	list->entries = bh_realloc(list->entries, list->count + 1, sizeof(*info));
	list->entries[list->count++] = *info;
}

/* Says whether a name is a template's. Anything else in the folder is not ours to remove. */
static bool is_template_name(const char *name)
{
	size_t length = strspn(name, "0123456789abcdef");

	return length == MANIFEST_NAME_SIZE - 1 && name[length] == '\0';
}

static enum template_status judge(int dir_fd, struct template_info *info)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(bh_buf_free) struct bh_buf manifest = { 0 };
	bh_auto(bh_buf_free) struct bh_buf recipe = { 0 };
	char name[MANIFEST_NAME_SIZE];
	struct vm_config config;
	struct bh_err err;

	if (bh_read_file(dir_fd, TEMPLATE_MANIFEST, MANIFEST_MAX, &manifest, &err) < 0 ||
	    !manifest_parse((char *)manifest.data, &config))
		return TEMPLATE_DAMAGED;
	info->engine = config.engine;
	info->vcpus = config.vcpus;
	info->memory_bytes = config.memory_bytes;
	if (manifest_add_recipe(&recipe, &config, &err) < 0)
		return TEMPLATE_STALE;
	manifest_name(&recipe, name);
	if (!bh_streq(name, info->name))
		return TEMPLATE_STALE;
	return template_open_sealed(dir_fd, &recipe, &files) ? TEMPLATE_READY : TEMPLATE_DAMAGED;
}

static uint64_t stored_bytes(int dir_fd, const char *name)
{
	struct stat file;

	return fstatat(dir_fd, name, &file, AT_SYMLINK_NOFOLLOW) < 0 ? 0
								     : file.st_blocks * S_BLKSIZE;
}

static int open_template(int cache_fd, const char *name)
{
	return openat(cache_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void survey(int cache_fd, const char *name, struct template_list *list)
{
	bh_auto(bh_closep) int dir_fd = open_template(cache_fd, name);
	struct template_info info = { 0 };
	struct stat dir;

	if (dir_fd < 0 || fstat(dir_fd, &dir) < 0)
		return;
	memcpy(info.name, name, sizeof(info.name));
	info.created = dir.st_mtime;
	info.used = bh_max(dir.st_atime, dir.st_mtime);
	info.stored_bytes =
		stored_bytes(dir_fd, TEMPLATE_MEMORY) + stored_bytes(dir_fd, TEMPLATE_STATE);
	info.status =
		flock(dir_fd, LOCK_SH | LOCK_NB) < 0 ? TEMPLATE_BUILDING : judge(dir_fd, &info);
	flock(dir_fd, LOCK_UN);
	append(list, &info);
}

static int newest_first(const void *a, const void *b)
{
	const struct template_info *one = a, *other = b;

	if (one->created != other->created)
		return one->created > other->created ? -1 : 1;
	return strcmp(one->name, other->name);
}

static int last_used_first(const void *a, const void *b)
{
	const struct template_info *one = a, *other = b;

	if (one->used != other->used)
		return one->used > other->used ? -1 : 1;
	return newest_first(a, b);
}

static void sort(struct template_list *list, int (*compare)(const void *, const void *))
{
	if (list->count > 0)
		qsort(list->entries, list->count, sizeof(*list->entries), compare);
}

int template_list(const char *cache_dir, struct template_list *out, struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *cache = opendir(cache_dir);

	if (!cache)
		return errno == ENOENT ? 0 : bh_fail(err, errno, "open %s", cache_dir);
	for (struct dirent *entry; (entry = bh_next_entry(cache));)
		if (is_template_name(entry->d_name))
			survey(dirfd(cache), entry->d_name, out);
	sort(out, newest_first);
	return 0;
}

/* Removes a template, unless somebody has begun to make it again since the survey. */
static int remove_template(int cache_fd, struct template_info *info, struct template_list *removed,
			   struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = open_template(cache_fd, info->name);
	int result = 0;

	if (dir_fd < 0 || flock(dir_fd, LOCK_EX | LOCK_NB) < 0)
		return 0;
	if (judge(dir_fd, info) == info->status) {
		result = bh_remove_tree(cache_fd, info->name, err);
		if (result == 0)
			append(removed, info);
	}
	flock(dir_fd, LOCK_UN);
	return result;
}

int template_prune(const char *cache_dir, size_t keep, struct template_list *removed,
		   struct bh_err *err)
{
	bh_auto(bh_closep) int cache_fd = open(cache_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bh_auto(template_list_free) struct template_list list = { 0 };

	if (template_list(cache_dir, &list, err) < 0)
		return bh_err_result(err);
	sort(&list, last_used_first);
	for (size_t i = 0; i < list.count; i++) {
		if (list.entries[i].status == TEMPLATE_READY && keep > 0)
			keep--;
		else if (remove_template(cache_fd, &list.entries[i], removed, err) < 0)
			return bh_wrap(err, "remove template %s", list.entries[i].name);
	}
	return 0;
}
