/* Parses a journal's records, which may be anything. */
#include <limits.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/file.h"
#include "journal/inspect.h"
#include "journal/journal.h"

static bool is_clean_path(const char *path)
{
	if (path[0] != '/' || strlen(path) >= PATH_MAX)
		return false;
	for (size_t length; *path++; path += length) {
		length = strcspn(path, "/");
		if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
			return false;
	}
	return true;
}

static bool is_sound_stamp(const struct journal_stamp *stamp)
{
	return stamp->mode & S_IFMT && stamp->size <= INT64_MAX && stamp->mtime_ns < BH_NS_PER_S;
}

static bool is_sound_tail(struct bh_reader tail)
{
	struct journal_xattr xattr;

	bh_read_string(&tail);
	while (journal_next_xattr(&tail, &xattr))
		continue;
	return !tail.overrun;
}

static bool load_file(struct journal *journal, struct bh_reader *record, uint64_t offset)
{
	struct journal_file_state state;
	struct journal_file *file;

	bh_read(record, &state, sizeof(state));
	if (!is_sound_stamp(&state.before) || !is_sound_stamp(&state.after) ||
	    (state.before.mode ^ state.after.mode) & S_IFMT || !is_sound_tail(*record))
		return false;
	file = journal_enter_file(journal, &state);
	file->offset = offset;
	file->tail = *record;
	file->tail_hash = bh_checksum(record->next, record->left);
	return true;
}

static bool load_path(struct journal *journal, struct bh_reader *record, uint64_t offset)
{
	struct journal_path_state state;
	const char *text;

	bh_read(record, &state, sizeof(state));
	text = bh_read_string(record);
	if (!text || !is_clean_path(text) || journal_find_path(journal, text) ||
	    state.before > journal_file_count(journal) ||
	    (state.before && journal_file(journal, state.before)->state.flags & JOURNAL_NEW))
		return false;
	journal_enter_path(journal, text, &state)->offset = offset;
	return true;
}

/* Loads the records. It ignores a last one that is cut short, whose change never began. */
static bool load_records(struct journal *journal, struct bh_reader *rest)
{
	for (;;) {
		struct journal_record start;
		struct bh_reader record = { 0 };
		uint64_t offset = journal->size + sizeof(start);

		bh_read(rest, &start, sizeof(start));
		record.next = bh_read_view(rest, start.size);
		record.left = start.size;
		if (rest->overrun)
			return true;
		if (!(start.kind == JOURNAL_KIND_FILE && load_file(journal, &record, offset)) &&
		    !(start.kind == JOURNAL_KIND_PATH && load_path(journal, &record, offset)))
			return false;
		journal->size = offset + start.size;
	}
}

int journal_load(struct journal *journal, struct bh_err *err)
{
	struct journal_header header;
	struct bh_reader rest;
	struct stat contents;

	if (lseek(journal->fd, 0, SEEK_SET) < 0 || fstat(journal->contents_fd, &contents) < 0)
		return bh_fail(err, errno, "examine the journal");
	if (bh_read_fd(journal->fd, JOURNAL_SIZE_MAX, &journal->loaded, err) < 0)
		return bh_wrap(err, "read the journal");
	rest = (struct bh_reader){ journal->loaded.data, journal->loaded.size };
	bh_read(&rest, &header, sizeof(header));
	if (memcmp(header.magic, JOURNAL_MAGIC, sizeof(header.magic)) != 0)
		return bh_refuse(err, EBADMSG, "the journal is damaged: it has no header");
	if (header.version != JOURNAL_VERSION)
		return bh_refuse(err, ENOTSUP,
				 "the journal has version %u, and this release reads version %d",
				 header.version, JOURNAL_VERSION);
	if (!load_records(journal, &rest))
		return bh_refuse(err, EBADMSG, "the journal is damaged at byte %llu",
				 (unsigned long long)journal->size);
	journal->incomplete = header.incomplete;
	journal->full = journal->size != journal->loaded.size;
	journal->contents_size = (uint64_t)contents.st_size;
	/* After a power cut, a path may name a file whose record did not reach the disk. */
	for (struct journal_path *path = journal->paths; path; path = path->hh.next) {
		if (path->state.after > journal_file_count(journal)) {
			path->state.after = 0;
			path->state.flags |= JOURNAL_BUSY;
		}
	}
	return 0;
}
