#include "fs/hold/move.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/path.h"
#include "fs/hold/carry.h"
#include "fs/hold/change.h"
#include "fs/hold/store.h"

/* One end of a move. */
struct end {
	struct fs_folder *folder;
	struct fs_entry entry;
};

static bool is_the_hosts(const struct end *end)
{
	return end->entry.layer == FS_LAYER_FOLDER &&
	       fs_folder_holds(end->folder, end->entry.name, end->entry.type);
}

static bool can_move_whole(const struct end *from, const struct end *to)
{
	const struct fs_site site =
		fs_folder_site(from->folder, from->entry.name, from->entry.layer);
	bh_auto(bh_freep) char *from_path = fs_folder_path(from->folder, from->entry.name);
	bh_auto(bh_freep) char *to_path = fs_folder_path(to->folder, to->entry.name);
	enum fs_layer to_layer = fs_hold_layer(to->folder, &to->entry, S_IFDIR);

	if (is_the_hosts(from) ||
	    (to->entry.gone && !to->entry.hidden && S_ISDIR(to->entry.under_type)))
		return false;
	return fs_can_carry(
		from->folder->tree, &site,
		(struct fs_position){ from_path, from->folder->stored || from->entry.layer },
		(struct fs_position){ to_path, to->folder->stored || to_layer });
}

/* The host's version stays where it is. A new version outranks the record of that until it moves.
 */
static int move_whole(struct end *from, struct end *to)
{
	struct fs_site from_site, to_site;
	int result = fs_hold_clear_way(to->folder, &to->entry, from->entry.type, &to_site)
			     ?: fs_folder_find(from->folder, from->entry.name, &from->entry);

	if (result == 0 && is_the_hosts(from)) {
		result = fs_store_copy(from->folder, from->entry.name);
		from->entry.layer = FS_LAYER_NEW;
	}
	if (result == 0 && from->entry.layer == FS_LAYER_NEW && from->entry.under_type)
		result = fs_store_mark_gone(from->folder, from->entry.name);
	from_site = fs_folder_site(from->folder, from->entry.name, from->entry.layer);
	return result ?: fs_site_move(from->folder->holding, &from_site, &to_site, 0);
}

static int move(struct end *from, struct end *to, unsigned depth);

static int move_entries(struct fs_folder *from, struct fs_folder *to, unsigned depth)
{
	bh_auto(bh_buf_free) struct bh_buf records = { 0 };
	int result = from->tree == to->tree ? fs_folder_list(from, &records) : -EBUSY;
	const struct dirent64 *record;

	if (result == 0 && !to->stored &&
	    fs_tree_marks_repository(from->tree, from->fd->fd, policy_git_marks[0]))
		result = fs_tree_add_repository(to->tree, to->path);
	for (size_t at = 0; result == 0 && (record = fs_next_record(&records, &at));) {
		struct end source = { from }, target = { to };

		result = fs_folder_find(from, record->d_name, &source.entry)
				 ?: fs_folder_find(to, record->d_name, &target.entry)
				 ?: move(&source, &target, depth + 1);
	}
	return result;
}

/* Moves all that one folder has into another, which takes its place for the guest. */
static int pour(const struct end *from, const struct end *to, bool is_new, unsigned depth)
{
	const struct fs_site site = fs_folder_site(to->folder, to->entry.name, to->entry.layer);
	bh_auto(fs_folder_close) struct fs_folder source = { 0 };
	bh_auto(fs_folder_close) struct fs_folder target = { 0 };
	struct fs_holding *holding = from->folder->holding;
	struct statx stat;
	int result = fs_folder_enter(from->folder, &from->entry, &source)
			     ?: fs_folder_enter(to->folder, &to->entry, &target)
			     ?: fs_stat(source.fd->fd, "", &stat)
			     ?: move_entries(&source, &target, depth);

	if (result != 0)
		return result;
	holding->replaced(holding->context, &stat, target.fd->fd);
	journal_scope(is_new ? journal_alter(holding->recorder->journal, target.fd->fd) : NULL);
	return is_new ? fs_site_copy_attributes(&site, &stat) : 0;
}

static int move_in_pieces(struct end *from, struct end *to, unsigned depth)
{
	bool is_new = to->entry.hidden || !S_ISDIR(to->entry.under_type);

	if (!from->folder->tree->rule)
		return -EPERM;
	if (depth > FS_CARRY_DEPTH_MAX)
		return -EXDEV; /* programs then copy it */
	return fs_hold_make_dir(to->folder, to->entry.name, S_IRWXU, 0)
		       ?: fs_folder_find(to->folder, to->entry.name, &to->entry)
		       ?: pour(from, to, is_new, depth)
		       ?: fs_hold_remove(from->folder, from->entry.name, AT_REMOVEDIR);
}

static int move(struct end *from, struct end *to, unsigned depth)
{
	int result = 0;

	if (!from->entry.type)
		return -ENOENT;
	if (to->entry.type && S_ISDIR(to->entry.type) != S_ISDIR(from->entry.type))
		return S_ISDIR(to->entry.type) ? -EISDIR : -ENOTDIR;
	if (S_ISDIR(to->entry.type))
		result = fs_hold_remove(to->folder, to->entry.name, AT_REMOVEDIR)
				 ?: fs_folder_find(to->folder, to->entry.name, &to->entry);
	if (result != 0)
		return result;
	if (S_ISDIR(from->entry.type) && !can_move_whole(from, to))
		return move_in_pieces(from, to, depth);
	return move_whole(from, to);
}

/* Whether a file can go from one end to the other without a store. */
static bool is_plain(const struct end *from, const struct end *to)
{
	return from->entry.type && from->entry.layer == FS_LAYER_FOLDER && !is_the_hosts(from) &&
	       !to->entry.gone && !fs_is_reserved(to->entry.name) &&
	       fs_hold_layer(to->folder, &to->entry, from->entry.type) == FS_LAYER_FOLDER &&
	       !fs_tree_marks_repository(to->folder->tree, to->folder->fd->fd, to->entry.name) &&
	       (!S_ISDIR(from->entry.type) || can_move_whole(from, to));
}

static int move_plainly(const struct end *from, const struct end *to, unsigned flags)
{
	const struct fs_site from_site =
		fs_folder_site(from->folder, from->entry.name, FS_LAYER_FOLDER);
	const struct fs_site to_site = fs_folder_site(to->folder, to->entry.name, FS_LAYER_FOLDER);

	return fs_site_move(from->folder->holding, &from_site, &to_site, flags);
}

/* Makes the checks that the host's kernel would, had the move only one step. */
static int check_ends(const struct end *from, const struct end *to, unsigned flags)
{
	bh_auto(bh_freep) char *from_path = fs_folder_path(from->folder, from->entry.name);
	bh_auto(bh_freep) char *to_path = fs_folder_path(to->folder, to->entry.name);
	const struct fs_site site =
		fs_folder_site(from->folder, from->entry.name, from->entry.layer);
	struct statx moved, to_dir;
	int result =
		fs_stat(site.dir_fd, site.name, &moved) ?: fs_stat(to->folder->fd->fd, "", &to_dir);

	if (result != 0 || !from->entry.type)
		return result ?: -ENOENT;
	if (moved.stx_mnt_id != to_dir.stx_mnt_id)
		return fs_is_mount_root(&moved) ? -EBUSY : -EXDEV;
	if (flags & RENAME_NOREPLACE && to->entry.type)
		return -EEXIST;
	return bh_path_within(to_path, from_path) ? -EINVAL : 0;
}

int fs_hold_move(struct fs_folder *from_folder, const char *from_name, struct fs_folder *to_folder,
		 const char *to_name, unsigned flags)
{
	struct end from = { from_folder, { from_name } }, to = { to_folder, { to_name } };
	int result;

	if (from_folder->tree != to_folder->tree)
		return -EXDEV;
	if (!from_folder->tree)
		return move_plainly(&from, &to, flags);
	if (bh_streq(from_folder->path, to_folder->path))
		to.folder = from_folder; /* either end may make the store */
	result = fs_folder_find(from.folder, from_name, &from.entry)
			 ?: fs_folder_find(to.folder, to_name, &to.entry)
			 ?: check_ends(&from, &to, flags);
	if (result != 0)
		return result;
	if (!(flags & (RENAME_EXCHANGE | RENAME_WHITEOUT)))
		return flags && is_plain(&from, &to) ? move_plainly(&from, &to, flags)
						     : move(&from, &to, 0);
	/* Programs expect this answer from a file system that lacks these flags. */
	if (!is_plain(&from, &to) || (flags & RENAME_EXCHANGE && !is_plain(&to, &from)))
		return -EINVAL;
	return move_plainly(&from, &to, flags);
}
