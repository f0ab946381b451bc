#include "fs/hold/change.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "fs/core/path.h"
#include "fs/hold/carry.h"
#include "fs/hold/store.h"
#include "fs/request/caller.h"

/* What git would obey in a folder, once that has become a repository. */
static const char *const repository_parts[] = {
	"config", "config.worktree", "hooks", "modules", "worktrees", "sequencer",
};

/* Holds a file that was written before its name came to be protected. */
static int withdraw(struct fs_folder *folder, const char *name)
{
	bh_auto(bh_freep) char *path = fs_folder_path(folder, name);
	struct fs_site from = fs_folder_site(folder, name, FS_LAYER_FOLDER), to;
	struct fs_entry entry;
	int result = fs_folder_find(folder, name, &entry);

	if (result < 0 || !entry.under_type)
		return result;
	if (!entry.type || entry.layer != FS_LAYER_FOLDER ||
	    (S_ISDIR(entry.type) && !fs_can_carry(folder->tree, &from, (struct fs_position){ path },
						  (struct fs_position){ path, true })))
		return -EPERM;
	result = fs_store_make(folder);
	to = fs_folder_site(folder, name, FS_LAYER_NEW);
	return result ?: fs_site_move(folder->holding, &from, &to, 0);
}

/* One of these stays, or a later run would not know the repository. */
static bool is_mark(const char *name)
{
	const char *const *mark = policy_git_marks;

	while (*mark && strcasecmp(*mark, name) != 0)
		mark++;
	return *mark;
}

static int withdraw_symlinks(struct fs_folder *folder, unsigned depth);

static int withdraw_symlinks_at(struct fs_folder *folder, const char *name, unsigned depth)
{
	bh_auto(fs_folder_close) struct fs_folder inner = { 0 };
	struct fs_entry entry;
	int result = fs_folder_find(folder, name, &entry);

	if (result < 0 || entry.layer != FS_LAYER_FOLDER ||
	    fs_folder_holds(folder, name, entry.type))
		return result;
	if (!S_ISDIR(entry.type))
		return S_ISLNK(entry.type) && (depth > 0 || !is_mark(name)) ? withdraw(folder, name)
									    : 0;
	return fs_folder_enter(folder, &entry, &inner) ?: withdraw_symlinks(&inner, depth + 1);
}

/* git writes through a symlink in the place of FETCH_HEAD, COMMIT_EDITMSG or a reflog. */
static int withdraw_symlinks(struct fs_folder *folder, unsigned depth)
{
	bh_auto(bh_buf_free) struct bh_buf records = { 0 };
	int result = depth > FS_CARRY_DEPTH_MAX ? -EPERM : fs_folder_list(folder, &records);
	const struct dirent64 *record;

	for (size_t at = 0; result == 0 && (record = fs_next_record(&records, &at));)
		result = withdraw_symlinks_at(folder, record->d_name, depth);
	return result;
}

/* git writes a bare repository's config and hooks before the marks that make it one. */
static int adopt_repository(struct fs_folder *folder)
{
	const char *path = folder->path;
	int result = 0;

	if (fs_tree_is_repository(folder->tree, path) || bh_streq(strrchr(path, '/'), "/.git"))
		return 0;
	for (size_t i = 0; result == 0 && i < bh_countof(repository_parts); i++)
		if (!fs_folder_holds(folder, repository_parts[i], S_IFREG))
			result = withdraw(folder, repository_parts[i]);
	return result ?: withdraw_symlinks(folder, 0) ?: fs_tree_add_repository(folder->tree, path);
}

/* The host may see a new, empty folder that is protected, if it must see a file in there. */
static bool holds_new(const struct fs_folder *folder, const char *name, mode_t type)
{
	bh_auto(bh_freep) char *path = fs_folder_path(folder, name);

	return fs_folder_holds(folder, name, type) &&
	       !(S_ISDIR(type) && fs_tree_leads_to_exception(folder->tree, path));
}

enum fs_layer fs_hold_layer(const struct fs_folder *folder, const struct fs_entry *entry,
			    mode_t type)
{
	if (entry->hidden)
		return FS_LAYER_OWN;
	if (entry->layer != FS_LAYER_FOLDER)
		return entry->layer;
	if (holds_new(folder, entry->name, type) ||
	    (entry->under_type &&
	     (entry->gone || fs_folder_holds(folder, entry->name, entry->under_type))))
		return FS_LAYER_NEW;
	return fs_folder_hides(folder, entry->name, type) ? FS_LAYER_OWN : FS_LAYER_FOLDER;
}

int fs_hold_clear_way(struct fs_folder *folder, const struct fs_entry *entry, mode_t type,
		      struct fs_site *out)
{
	enum fs_layer layer = fs_hold_layer(folder, entry, type);
	int result = 0;

	if (fs_is_reserved(entry->name))
		return -EPERM;
	if (layer != FS_LAYER_FOLDER)
		result = fs_store_make(folder);
	else if (entry->gone)
		result = fs_store_unmark(folder, entry->name);
	if (result == 0 && layer == FS_LAYER_FOLDER && !folder->stored &&
	    fs_tree_marks_repository(folder->tree, folder->fd->fd, entry->name))
		result = adopt_repository(folder);
	*out = fs_folder_site(folder, entry->name, layer);
	return result;
}

int fs_hold_prepare(struct fs_folder *folder, const char *name, mode_t type, struct fs_site *out)
{
	struct fs_entry entry = { .layer = FS_LAYER_FOLDER };
	int result = folder->tree ? fs_folder_find(folder, name, &entry) : 0;

	if (result == 0 && folder->tree && !entry.type)
		return fs_hold_clear_way(folder, &entry, type, out);
	*out = fs_folder_site(folder, name, entry.layer);
	return result;
}

/* A folder that the guest has removed comes back empty, since each file's removal is on record. */
int fs_hold_make_dir(struct fs_folder *folder, const char *name, mode_t mode, mode_t mask)
{
	struct fs_entry entry = { 0 };
	struct fs_site site;
	int result = folder->store ? fs_folder_find(folder, name, &entry) : 0;

	if (result == 0 && entry.gone && !entry.type && !entry.hidden && S_ISDIR(entry.under_type))
		return fs_store_unmark(folder, name);
	result = result ?: fs_hold_prepare(folder, name, S_IFDIR, &site);
	if (result != 0)
		return result;
	journal_scope(journal_make(folder->holding->recorder->journal, site.dir_fd, site.name));
	fs_set_umask(mask);
	return fs_result(mkdirat(site.dir_fd, site.name, mode));
}

static int check_empty(const struct fs_folder *parent, const struct fs_entry *entry)
{
	bh_auto(fs_folder_close) struct fs_folder folder = { 0 };
	bh_auto(bh_buf_free) struct bh_buf records = { 0 };
	int result = fs_folder_enter(parent, entry, &folder) ?: fs_folder_list(&folder, &records);

	return result ?: fs_next_record(&records, &(size_t){ 0 }) ? -ENOTEMPTY : 0;
}

/* Removes one of the host's files for the guest alone. */
static int remove_from_sight(struct fs_folder *folder, const struct fs_entry *entry)
{
	struct statx stat;
	int result = fs_stat(folder->fd->fd, entry->name, &stat);

	if (result == 0 && fs_is_mount_root(&stat))
		return -EBUSY;
	if (result == 0 && S_ISDIR(entry->type))
		result = check_empty(folder, entry);
	result = result ?: fs_store_mark_gone(folder, entry->name);
	if (result == 0 && S_ISDIR(entry->type))
		folder->holding->replaced(folder->holding->context, &stat, -1);
	return result;
}

static int remove_entry(struct fs_folder *folder, const struct fs_entry *entry, int flags)
{
	const struct fs_site site = fs_folder_site(folder, entry->name, entry->layer);
	bh_auto(bh_freep) char *path = fs_folder_path(folder, entry->name);
	int result = 0;

	if (entry->layer != FS_LAYER_FOLDER) {
		result = entry->layer == FS_LAYER_NEW && entry->under_type
				 ? fs_store_mark_gone(folder, entry->name)
				 : fs_store_make(folder);
		return result ?: fs_site_remove(folder->holding, &site, flags);
	}
	if (fs_folder_holds(folder, entry->name, entry->type))
		return remove_from_sight(folder, entry);
	result = fs_site_remove(folder->holding, &site, flags);
	if (result == 0 && flags & AT_REMOVEDIR)
		fs_tree_drop_repository(folder->tree, path);
	return result == -ENOTEMPTY && folder->tree->rule ? remove_from_sight(folder, entry)
							  : result;
}

int fs_hold_remove(struct fs_folder *folder, const char *name, int flags)
{
	const struct fs_site site = fs_folder_site(folder, name, FS_LAYER_FOLDER);
	struct fs_entry entry;
	int result;

	if (!folder->tree)
		return fs_site_remove(folder->holding, &site, flags);
	result = fs_folder_find(folder, name, &entry);
	if (result < 0 || !entry.type)
		return result ?: -ENOENT;
	if (S_ISDIR(entry.type) != !!(flags & AT_REMOVEDIR))
		return S_ISDIR(entry.type) ? -EISDIR : -ENOTDIR;
	return remove_entry(folder, &entry, flags);
}

/* A hard link to a protected file is covered under any name, even one in a store. */
bool fs_hold_covers(struct fs_holding *holding, int fd)
{
	bh_auto(fs_tree_putp) struct fs_tree *tree = NULL;
	bh_auto(bh_freep) char *whole = NULL;
	struct statx stat;
	char *path;

	if (!holding->active)
		return false;
	if (fs_stat(fd, "", &stat) < 0)
		return true;
	if (stat.stx_nlink == 0)
		return false;
	whole = fs_path_locate(holding->core, fd, &stat);
	tree = whole ? fs_holding_find(holding, whole) : NULL;
	if (!tree)
		return !whole;
	path = whole + strlen(tree->top);
	if (tree->rule)
		fs_rule_scan(tree->rule, holding->core->root_fd->fd);
	if (tree->rule && fs_rule_protects_inode(tree->rule, &stat))
		return true;
	return !fs_path_unstore(path) && (fs_tree_holds(tree, path, stat.stx_mode) ||
					  fs_tree_hides(tree, path, stat.stx_mode));
}

static int copy_if_seen(struct fs_folder *folder, const char *name, const struct statx *stat)
{
	struct fs_entry entry;
	struct statx found;

	if (!folder->tree || folder->stored || fs_is_mount_root(stat))
		return -EPERM;
	if (fs_folder_find(folder, name, &entry) < 0 || !entry.type ||
	    entry.layer != FS_LAYER_FOLDER || fs_stat(folder->fd->fd, name, &found) < 0 ||
	    found.stx_ino != stat->stx_ino)
		return -ESTALE;
	return fs_store_copy(folder, name);
}

int fs_hold_copy(struct fs_holding *holding, int fd)
{
	bh_guard(&holding->change_lock);
	bh_auto(fs_folder_close) struct fs_folder folder = { 0 };
	bh_auto(fs_fd_putp) struct fs_fd *dir = NULL;
	bh_auto(bh_freep) char *path = NULL;
	struct statx stat;
	char *slash;
	int result = fs_stat(fd, "", &stat);

	if (result < 0 || S_ISDIR(stat.stx_mode))
		return result ?: -EPERM;
	path = fs_path_locate(holding->core, fd, &stat);
	slash = path ? strrchr(path, '/') : NULL;
	if (!slash || slash == path || fs_path_unstore(path))
		return -EPERM;
	*slash = '\0';
	result = openat(holding->core->root_fd->fd, path + 1, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (result < 0)
		return -ESTALE;
	dir = fs_fd_new(result);
	return fs_folder_open(holding, NULL, dir, FS_FOLDER_TO_CHANGE, &folder)
		       ?: copy_if_seen(&folder, slash + 1, &stat);
}
