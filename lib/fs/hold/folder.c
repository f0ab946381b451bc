#include "fs/hold/folder.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "fs/core/path.h"
#include "fs/hold/store.h"
#include "protocol/held.h"

#define READ_SIZE (32 * BH_KIB)
#define RECORDS_SIZE_MAX (512 * BH_MIB)

static const char *const suffixes[] = {
	[FS_LAYER_FOLDER] = "",
	[FS_LAYER_NEW] = HELD_NEW,
	[FS_LAYER_OWN] = HELD_OWN,
};

static int locate(struct fs_folder *folder)
{
	bh_auto(bh_freep) char *path = NULL;
	struct statx stat;
	int result = fs_stat(folder->fd->fd, "", &stat);

	if (result < 0)
		return result;
	path = fs_path_locate(folder->holding->core, folder->fd->fd, &stat);
	if (!path)
		return -ESTALE;
	folder->tree = fs_holding_find(folder->holding, path);
	if (folder->tree) {
		folder->path = bh_strdup(path + strlen(folder->tree->top));
		folder->stored = folder->tree->rule && fs_path_unstore(folder->path);
	}
	return 0;
}

/*
 * The scan is put off until the first change or the first store. The way to a protected folder's
 * store leads through one in a folder above, so a guest that only reads meets that one first.
 */
static int open_store(struct fs_folder *folder)
{
	struct fs_rule *rule = folder->tree->rule;
	struct statx stat;

	if (!rule)
		return 0;
	if (!rule->scanned && (folder->locked || fs_stat(folder->fd->fd, HELD_STORE, &stat) == 0))
		fs_rule_scan(rule, folder->holding->core->root_fd->fd);
	if (!rule->scanned)
		return folder->locked ? -EPERM : 0;
	return fs_store_open(folder);
}

int fs_folder_open(struct fs_holding *holding, struct fs_node *node, struct fs_fd *fd,
		   enum fs_folder_use use, struct fs_folder *out)
{
	int result;

	*out = (struct fs_folder){ holding, .fd = fs_fd_get(fd) };
	if (!holding->active || (node && node->outside_trees))
		return 0;
	out->locked = use == FS_FOLDER_TO_CHANGE;
	if (out->locked)
		pthread_mutex_lock(&holding->change_lock);
	result = locate(out);
	if (result == 0 && node && !out->tree)
		node->outside_trees = true;
	return result < 0 || !out->tree ? result : open_store(out);
}

int fs_folder_enter(const struct fs_folder *parent, const struct fs_entry *entry,
		    struct fs_folder *out)
{
	const struct fs_site site = fs_folder_site(parent, entry->name, entry->layer);
	int fd = openat(site.dir_fd, site.name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	bh_auto(fs_fd_putp) struct fs_fd *counted = fd < 0 ? NULL : fs_fd_new(fd);

	return counted ? fs_folder_open(parent->holding, NULL, counted, FS_FOLDER_TO_CHANGE, out)
		       : fs_result(fd);
}

void fs_folder_close(struct fs_folder *folder)
{
	if (folder->locked && folder->store)
		fs_store_prune(folder);
	if (folder->locked)
		pthread_mutex_unlock(&folder->holding->change_lock);
	fs_fd_put(folder->store);
	fs_fd_put(folder->fd);
	fs_tree_put(folder->tree);
	free(folder->path);
	*folder = (struct fs_folder){ 0 };
}

char *fs_folder_path(const struct fs_folder *folder, const char *name)
{
	return bh_format("%s/%s", folder->path, name);
}

bool fs_folder_holds(const struct fs_folder *folder, const char *name, mode_t type)
{
	bh_auto(bh_freep) char *path = fs_folder_path(folder, name);

	return !folder->stored && fs_tree_holds(folder->tree, path, type);
}

bool fs_folder_hides(const struct fs_folder *folder, const char *name, mode_t type)
{
	bh_auto(bh_freep) char *path = fs_folder_path(folder, name);

	return !folder->stored && fs_tree_hides(folder->tree, path, type);
}

bool fs_is_reserved(const char *name)
{
	bh_auto(bh_freep) char *folded = policy_fold(name);

	return bh_skip_prefix(folded, HELD_PREFIX);
}

static struct fs_site site_in(const struct fs_fd *dir, const char *name, const char *suffix)
{
	struct fs_site site = { dir ? dir->fd : -1 };

	snprintf(site.name, sizeof(site.name), "%s%s", name, suffix);
	return site;
}

struct fs_site fs_folder_site(const struct fs_folder *folder, const char *name, enum fs_layer layer)
{
	return site_in(layer == FS_LAYER_FOLDER ? folder->fd : folder->store, name,
		       suffixes[layer]);
}

/* Returns a file's type, 0 if there is none, or -errno. */
static int type_at(const struct fs_fd *dir, const char *name, const char *suffix)
{
	const struct fs_site site = site_in(dir, name, suffix);
	struct statx stat;
	int result = dir ? fs_stat(site.dir_fd, site.name, &stat) : -ENOENT;

	if (result == -ENOENT || (result == -ENAMETOOLONG && *suffix))
		return 0;
	return result < 0 ? result : stat.stx_mode & S_IFMT;
}

/*
 * A new version of a hidden file may be a copy of it, from a run that showed it. The guest's own
 * file yields to one of the host's that is shown.
 */
int fs_folder_find(const struct fs_folder *folder, const char *name, struct fs_entry *out)
{
	int under, new, own, gone;

	*out = (struct fs_entry){ name };
	if (fs_is_reserved(name))
		return 0;
	under = type_at(folder->fd, name, "");
	new = type_at(folder->store, name, HELD_NEW);
	own = type_at(folder->store, name, HELD_OWN);
	gone = type_at(folder->store, name, HELD_GONE);
	if (under < 0 || new < 0 || own < 0 || gone < 0)
		return bh_min(bh_min(under, new), bh_min(own, gone));
	out->under_type = (mode_t)under;
	out->hidden = under && fs_folder_hides(folder, name, out->under_type);
	out->gone = gone;
	if (new && !out->hidden)
		out->layer = FS_LAYER_NEW;
	else if (own && (out->hidden || !under))
		out->layer = FS_LAYER_OWN;
	else if (out->hidden || gone)
		return 0;
	out->type = (mode_t)(out->layer == FS_LAYER_NEW ? new : out->layer ? own : under);
	return 0;
}

int fs_folder_resolve(const struct fs_folder *folder, const char *name, struct fs_site *out)
{
	struct fs_entry entry = { .layer = FS_LAYER_FOLDER };
	int result = 0;

	if (folder->tree &&
	    (folder->store || fs_is_reserved(name) || fs_folder_hides(folder, name, S_IFREG)))
		result = fs_folder_find(folder, name, &entry) ?: entry.type ? 0 : -ENOENT;
	*out = fs_folder_site(folder, name, entry.layer);
	return result;
}

int fs_read_records(int dir_fd, struct bh_buf *records)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	ssize_t size;

	if (fd < 0)
		return fs_result(fd);
	while ((size = getdents64(fd, bh_buf_reserve(records, READ_SIZE), READ_SIZE)) > 0) {
		bh_buf_commit(records, (size_t)size);
		if (records->size > RECORDS_SIZE_MAX)
			return -ENOMEM;
	}
	return fs_result(size);
}

static bool is_dots(const char *name)
{
	return bh_streq(name, ".") || bh_streq(name, "..");
}

const struct dirent64 *fs_next_record(const struct bh_buf *records, size_t *at)
{
	while (*at < records->size) {
		const struct dirent64 *record = (const void *)(records->data + *at);

		*at += record->d_reclen;
		if (!is_dots(record->d_name))
			return record;
	}
	return NULL;
}

/* Takes a layer's suffix off a name in a store. Returns false if it has none. */
static bool cut_suffix(char *name)
{
	char *suffix = strrchr(name, '.');

	if (suffix == name || (!bh_streq(suffix, HELD_NEW) && !bh_streq(suffix, HELD_OWN)))
		return false;
	*suffix = '\0';
	return !is_dots(name);
}

/* Whether the guest sees the file of a record, which is given the guest's name for it. */
static bool is_seen(const struct fs_folder *folder, int dir_fd, struct dirent64 *record)
{
	bool in_store = dir_fd != folder->fd->fd;
	const struct fs_site real = site_in(NULL, record->d_name, "");
	struct fs_site seen;

	if (is_dots(record->d_name))
		return !in_store;
	return (!in_store || cut_suffix(record->d_name)) &&
	       fs_folder_resolve(folder, record->d_name, &seen) == 0 && seen.dir_fd == dir_fd &&
	       bh_streq(seen.name, real.name);
}

static int list_seen(const struct fs_folder *folder, int dir_fd, struct bh_buf *records)
{
	bh_auto(bh_buf_free) struct bh_buf all = { 0 };
	int result = fs_read_records(dir_fd, &all);

	for (size_t at = 0; result == 0 && at < all.size;) {
		struct dirent64 *record = (void *)(all.data + at);

		at += record->d_reclen;
		if (is_seen(folder, dir_fd, record))
			bh_buf_append(records, record, record->d_reclen);
	}
	return result;
}

int fs_folder_list(const struct fs_folder *folder, struct bh_buf *records)
{
	if (!folder->tree)
		return fs_read_records(folder->fd->fd, records);
	return list_seen(folder, folder->fd->fd, records)
		       ?: folder->store ? list_seen(folder, folder->store->fd, records)
					: 0;
}
