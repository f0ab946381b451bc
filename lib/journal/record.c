#include "journal/record.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "journal/observe.h"

#define LISTING_SIZE (32 * BH_KIB)

/* A larger file is not copied for an append. A copy can be put back whatever happens later. */
#define COPIED_FOR_APPEND_MAX (8 * BH_MIB)

/* A name that a change is about. */
struct place {
	int dir_fd;
	const char *name;
	struct journal_path *path; /* is NULL if it is not recorded */
	struct journal_file *dir;
	struct journal_file *file; /* what it held */
	int file_fd; /* is open if it has other names, which will show the loss of this one */
};

/* Two paths, one beneath each end of a rename, that trade their files if it succeeds. */
struct pair {
	struct journal_path *paths[2];
};

struct journal_change {
	struct journal *journal;
	bool makes, alters;
	bool crosses; /* it is a rename of which only one end is recorded */

	/* The file that is changed or linked. */
	struct journal_file *file;
	int fd;

	struct place places[2];
	size_t place_count;
	struct bh_buf pairs;
};

static struct journal_change *new_change(struct journal *journal)
{
	struct journal_change *change = bh_new(struct journal_change);

	change->journal = journal;
	return change;
}

static void begin_file(struct journal_change *change, struct journal_file *file, int fd,
		       unsigned flags)
{
	change->file = file;
	change->fd = fd;
	file->changes++;
	file->state.flags |= JOURNAL_BUSY | flags;
	journal_update_file(change->journal, file);
}

/* Prepares for a write from an offset on, and returns the flag that records it. */
static unsigned prepare_write(struct journal *journal, struct journal_file *file, int fd,
			      uint64_t offset)
{
	const uint64_t size = file->state.before.size;

	if (size > COPIED_FOR_APPEND_MAX && offset >= size &&
	    !(file->state.flags & (JOURNAL_SETTLED | JOURNAL_MIXED)))
		return JOURNAL_APPENDED;
	journal_preserve(journal, file, fd, "", false);
	return JOURNAL_WRITTEN;
}

static struct journal_change *change_file(struct journal *journal, int fd, bool writes,
					  uint64_t offset)
{
	bh_guard(&journal->lock);
	struct journal_file *file = journal_observe_file(journal, fd);
	struct journal_change *change;

	if (!file)
		return NULL;
	writes &= S_ISREG(file->state.before.mode);
	change = new_change(journal);
	change->alters = !writes;
	begin_file(change, file, fd, writes ? prepare_write(journal, file, fd, offset) : 0);
	return change;
}

struct journal_change *journal_write_from(struct journal *journal, int fd, uint64_t offset)
{
	return journal ? change_file(journal, fd, true, offset) : NULL;
}

struct journal_change *journal_write(struct journal *journal, int fd)
{
	return journal_write_from(journal, fd, 0);
}

struct journal_change *journal_alter(struct journal *journal, int fd)
{
	return journal ? change_file(journal, fd, false, 0) : NULL;
}

/* Takes the lock. Returns NULL, without it, unless the folder's changes are recorded. */
static struct journal_change *begin_names(struct journal *journal, int dir_fd, char **dir)
{
	if (!journal)
		return NULL;
	pthread_mutex_lock(&journal->lock);
	*dir = journal_locate(journal, dir_fd);
	if (*dir)
		return new_change(journal);
	pthread_mutex_unlock(&journal->lock);
	return NULL;
}

static struct journal_file *file_at(const struct journal *journal, const struct journal_path *path)
{
	return path ? journal_file(journal, path->state.after) : NULL;
}

static struct place *add_place(struct journal_change *change, const char *dir, int dir_fd,
			       const char *name)
{
	struct place *place = &change->places[change->place_count++];
	bh_auto(bh_freep) char *text = bh_format("%s/%s", dir ?: "", name);
	struct journal *journal = change->journal;

	*place = (struct place){ dir_fd, name, .file_fd = -1 };
	if (!dir)
		return place;
	place->dir = file_at(journal, journal_observe_path(journal, dir, dir_fd, "", 0));
	place->path = journal_observe_path(journal, text, dir_fd, name, JOURNAL_BUSY);
	place->file = file_at(journal, place->path);
	return place;
}

/* Tells whether a package manager has put a file there, and so can do that again. */
static bool is_installed(const struct journal_path *path)
{
	return path &&
	       (strstr(path->text, "/node_modules/") || strstr(path->text, "/site-packages/"));
}

/* Prepares for the file at a place to lose that name. */
static void doom(struct journal *journal, struct place *place)
{
	struct journal_file *file = place->file;

	journal_preserve(journal, file, place->dir_fd, place->name, is_installed(place->path));
	if (!file || file->state.after.nlink <= 1 || S_ISDIR(file->state.after.mode))
		return;
	place->file_fd = openat(place->dir_fd, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

struct journal_change *journal_make(struct journal *journal, int dir_fd, const char *name)
{
	bh_auto(bh_freep) char *dir = NULL;
	struct journal_change *change = begin_names(journal, dir_fd, &dir);

	if (change)
		change->makes = !add_place(change, dir, dir_fd, name)->file;
	return change;
}

struct journal_change *journal_link(struct journal *journal, int fd, int dir_fd, const char *name)
{
	bh_auto(bh_freep) char *dir = NULL;
	struct journal_change *change = begin_names(journal, dir_fd, &dir);
	struct journal_file *file = change ? journal_observe_file(journal, fd) : NULL;

	if (file)
		begin_file(change, file, fd, 0);
	if (change)
		add_place(change, dir, dir_fd, name);
	return change;
}

struct journal_change *journal_remove(struct journal *journal, int dir_fd, const char *name)
{
	bh_auto(bh_freep) char *dir = NULL;
	struct journal_change *change = begin_names(journal, dir_fd, &dir);

	if (change)
		doom(journal, add_place(change, dir, dir_fd, name));
	return change;
}

static bool is_dir(const struct journal_file *file)
{
	return file && S_ISDIR(file->state.after.mode);
}

/* Opens the folder at one side of a pair, or returns -1 if that holds none. */
static int open_side(struct journal_change *change, struct pair pair, size_t side)
{
	const struct place *place = &change->places[side];
	bh_auto(bh_freep) char *path =
		bh_format("%s%s", place->name, pair.paths[side]->text + strlen(place->path->text));
	int fd;

	if (!is_dir(file_at(change->journal, pair.paths[side])))
		return -1;
	fd = openat(place->dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		journal_mark_incomplete(change->journal);
	return fd;
}

static void add_pair(struct journal_change *change, struct pair parents, const int dir_fds[2],
		     const char *name)
{
	struct pair pair;

	for (size_t side = 0; side < 2; side++) {
		bh_auto(bh_freep) char *text = bh_format("%s/%s", parents.paths[side]->text, name);
		const struct journal_path *known = journal_find_path(change->journal, text);

		if (side == 0 && known && known->state.flags & JOURNAL_BUSY)
			return; /* both sides list it */
		pair.paths[side] = journal_observe_path(change->journal, text, dir_fds[side], name,
							JOURNAL_BUSY);
	}
	bh_buf_append(&change->pairs, &pair, sizeof(pair));
}

/* Pairs the names that one side's folder lists. It uses no call that the file server lacks. */
static void pair_names(struct journal_change *change, struct pair parents, const int dir_fds[2],
		       size_t side)
{
	bh_auto(bh_freep) uint8_t *listing = bh_realloc(NULL, 1, LISTING_SIZE);
	ssize_t size;

	while ((size = getdents64(dir_fds[side], listing, LISTING_SIZE)) > 0) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *entry = (struct dirent64 *)(listing + at);

			if (!bh_streq(entry->d_name, ".") && !bh_streq(entry->d_name, ".."))
				add_pair(change, parents, dir_fds, entry->d_name);
			at += entry->d_reclen;
		}
	}
	if (size < 0)
		journal_mark_incomplete(change->journal);
}

static void pair_children(struct journal_change *change, struct pair parents, bool exchange)
{
	int dir_fds[2];

	if (!parents.paths[0] || !parents.paths[1])
		return;
	for (size_t side = 0; side < 2; side++)
		dir_fds[side] = open_side(change, parents, side);
	for (size_t side = 0; side < (exchange ? 2 : 1); side++)
		if (dir_fds[side] >= 0)
			pair_names(change, parents, dir_fds, side);
	bh_closep(&dir_fds[0]);
	bh_closep(&dir_fds[1]);
}

/* Tells whether a rename between two paths must fail, since one lies in the other. */
static bool are_nested(const struct journal_path *a, const struct journal_path *b)
{
	const char *rest = bh_skip_prefix(a->text, b->text) ?: bh_skip_prefix(b->text, a->text);

	return rest && (*rest == '/' || !*rest);
}

/* Records every path that moves with a folder. No contents are saved, since the files live on. */
static void pair_trees(struct journal_change *change, bool exchange)
{
	struct pair pair = { { change->places[0].path, change->places[1].path } };

	if (!pair.paths[0] || !pair.paths[1] || are_nested(pair.paths[0], pair.paths[1]))
		return;
	pair_children(change, pair, exchange);
	for (size_t at = 0; at < change->pairs.size; at += sizeof(pair)) {
		memcpy(&pair, change->pairs.data + at, sizeof(pair));
		pair_children(change, pair, exchange);
	}
}

static struct journal_change *move_in(struct journal *journal, int dir_fd, const char *name)
{
	struct journal_change *change = journal_remove(journal, dir_fd, name);

	if (change)
		change->crosses = true;
	return change;
}

struct journal_change *journal_move(struct journal *journal, int from_fd, const char *from,
				    int to_fd, const char *to, unsigned flags)
{
	bh_auto(bh_freep) char *from_dir = NULL;
	struct journal_change *change = begin_names(journal, from_fd, &from_dir);
	bh_auto(bh_freep) char *to_dir = change ? journal_locate(journal, to_fd) : NULL;
	struct place *source, *target;

	if (!change) /* it comes from where we cannot see, and may replace a file */
		return move_in(journal, to_fd, to);
	change->crosses = !to_dir;
	source = add_place(change, from_dir, from_fd, from);
	target = add_place(change, to_dir, to_fd, to);
	if (!target->path)
		doom(journal, source); /* it goes where we cannot follow */
	if (!(flags & (RENAME_EXCHANGE | RENAME_NOREPLACE)))
		doom(journal, target);
	pair_trees(change, flags & RENAME_EXCHANGE);
	return change;
}

static void end_file(struct journal_change *change)
{
	struct journal_file *file = change->file;
	struct journal_stamp stamp;

	file->changes--;
	if (journal_stamp(change->fd, "", &stamp) < 0 || !stamp.mode)
		return;
	if (change->alters && !(file->state.flags & (JOURNAL_NEW | JOURNAL_ALTERED)) &&
	    journal_is_altered(change->journal, file, change->fd, &stamp))
		file->state.flags |= JOURNAL_ALTERED;
	if (file->changes == 0)
		file->state.flags &= ~(uint64_t)JOURNAL_BUSY;
	journal_restamp(change->journal, file, &stamp);
}

/* Finds the file that a place holds now. On overlayfs, a copy-up gives one a new time of birth. */
static struct journal_file *identify(struct journal_change *change,
				     const struct journal_stamp *stamp)
{
	if (change->makes)
		return NULL;
	for (size_t i = 0; i < change->place_count; i++) {
		struct journal_file *file = change->places[i].file;

		if (file && file->state.after.ino == stamp->ino &&
		    !((file->state.after.mode ^ stamp->mode) & S_IFMT))
			return file;
	}
	return journal_find_file(change->journal, stamp);
}

static void end_place(struct journal_change *change, const struct place *place)
{
	struct journal *journal = change->journal;
	struct journal_file *file = NULL;
	struct journal_stamp stamp;

	if (place->dir && journal_stamp(place->dir_fd, "", &stamp) == 0 && stamp.mode)
		journal_restamp(journal, place->dir, &stamp);
	if (!place->path || journal_stamp(place->dir_fd, place->name, &stamp) < 0)
		return;
	if (stamp.mode && (file = identify(change, &stamp)))
		journal_restamp(journal, file, &stamp);
	else if (stamp.mode) /* what has come in is not the run's work, and may be the only copy */
		file = journal_add_new(journal, &stamp, change->crosses ? JOURNAL_MIXED : 0);
	place->path->state.after = file ? file->number : 0;
}

/* Records what became of the file that a place held, if no place holds it now. */
static void end_victim(struct journal_change *change, struct place *place)
{
	bh_auto(bh_closep) int fd = place->file_fd;
	struct journal_stamp stamp;

	for (size_t i = 0; i < change->place_count; i++)
		if (file_at(change->journal, change->places[i].path) == place->file)
			return;
	if (!place->file)
		return;
	if (change->crosses && is_dir(place->file))
		journal_mark_incomplete(change->journal); /* its files have left unsaved */
	if (fd < 0 || journal_stamp(fd, "", &stamp) < 0 || !stamp.mode) {
		stamp = place->file->state.after;
		stamp.nlink = 0;
	}
	journal_restamp(change->journal, place->file, &stamp);
}

static void release_path(struct journal *journal, struct journal_path *path)
{
	if (!path)
		return;
	path->state.flags &= ~(uint32_t)JOURNAL_BUSY;
	journal_update_path(journal, path);
}

static void end_pairs(struct journal_change *change)
{
	const struct place *source = &change->places[0];
	bool moved = file_at(change->journal, source->path) != source->file;
	struct pair pair;

	for (size_t at = 0; at < change->pairs.size; at += sizeof(pair)) {
		memcpy(&pair, change->pairs.data + at, sizeof(pair));
		if (moved && pair.paths[0] && pair.paths[1]) {
			uint32_t first = pair.paths[0]->state.after;

			pair.paths[0]->state.after = pair.paths[1]->state.after;
			pair.paths[1]->state.after = first;
		}
		release_path(change->journal, pair.paths[1]);
		release_path(change->journal, pair.paths[0]);
	}
	bh_buf_free(&change->pairs);
}

void journal_end(struct journal_change *change)
{
	if (!change)
		return;
	if (change->place_count == 0)
		pthread_mutex_lock(&change->journal->lock);
	if (change->file)
		end_file(change);
	for (size_t i = 0; i < change->place_count; i++)
		end_place(change, &change->places[i]);
	for (size_t i = 0; i < change->place_count; i++)
		end_victim(change, &change->places[i]);
	end_pairs(change);
	for (size_t i = change->place_count; i-- > 0;)
		release_path(change->journal, change->places[i].path);
	pthread_mutex_unlock(&change->journal->lock);
	free(change);
}
