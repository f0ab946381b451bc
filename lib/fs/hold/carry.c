#include "fs/hold/carry.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"

static bool is_held(const struct fs_tree *tree, struct fs_position at, mode_t type)
{
	return !at.stored && fs_tree_holds(tree, at.path, type);
}

static bool is_hidden(const struct fs_tree *tree, struct fs_position at, mode_t type)
{
	return !at.stored && fs_tree_hides(tree, at.path, type);
}

static bool can_carry_all(const struct fs_tree *tree, const struct fs_site *site,
			  struct fs_position from, struct fs_position to, unsigned depth);

/* Whether an entry may move along with its folder, which from and to describe. */
static bool can_carry(const struct fs_tree *tree, int dir_fd, const struct dirent64 *record,
		      struct fs_position from, struct fs_position to, unsigned depth)
{
	bh_auto(bh_freep) char *from_path = bh_format("%s/%s", from.path, record->d_name);
	bh_auto(bh_freep) char *to_path = bh_format("%s/%s", to.path, record->d_name);
	struct statx stat = { .stx_mode = DTTOIF(record->d_type) };
	bool in_git = bh_streq(strrchr(to.path, '/'), "/.git");
	struct fs_site site = { dir_fd };

	if (fs_is_reserved(record->d_name))
		return !to.stored;
	if (record->d_type == DT_UNKNOWN && fs_stat(dir_fd, record->d_name, &stat) < 0)
		return false;
	from.path = from_path;
	to.path = to_path;
	if (is_held(tree, from, stat.stx_mode) || is_held(tree, to, stat.stx_mode) ||
	    is_hidden(tree, from, stat.stx_mode) != is_hidden(tree, to, stat.stx_mode) ||
	    (!to.stored && !in_git && fs_tree_marks_repository(tree, dir_fd, record->d_name)))
		return false;
	snprintf(site.name, sizeof(site.name), "%s", record->d_name);
	return !S_ISDIR(stat.stx_mode) || can_carry_all(tree, &site, from, to, depth + 1);
}

static bool can_carry_all(const struct fs_tree *tree, const struct fs_site *site,
			  struct fs_position from, struct fs_position to, unsigned depth)
{
	bh_auto(bh_closep) int fd =
		openat(site->dir_fd, site->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf records = { 0 };
	const struct dirent64 *record;

	if (depth > FS_CARRY_DEPTH_MAX || fs_read_records(fd, &records) < 0)
		return false;
	for (size_t at = 0; (record = fs_next_record(&records, &at));)
		if (!can_carry(tree, fd, record, from, to, depth))
			return false;
	return true;
}

bool fs_can_carry(const struct fs_tree *tree, const struct fs_site *site, struct fs_position from,
		  struct fs_position to)
{
	return can_carry_all(tree, site, from, to, 0);
}
