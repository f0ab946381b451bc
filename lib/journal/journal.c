#include "journal/journal.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file_io.h"

/* The records get their space this far ahead, so that on a full disk the contents fail first. */
#define RESERVE_SIZE (256 * BH_KIB)

int journal_format(int fd, struct bh_err *err)
{
	const struct journal_header header = { JOURNAL_MAGIC, JOURNAL_VERSION };

	return bh_write_at(fd, &header, sizeof(header), 0, err);
}

struct journal *journal_new(int fd, int contents_fd, const struct journal_host *host)
{
	struct journal *journal = bh_new(struct journal);

	journal->fd = fd;
	journal->contents_fd = contents_fd;
	journal->host = *host;
	journal->size = sizeof(struct journal_header);
	pthread_mutex_init(&journal->lock, NULL);
	return journal;
}

void journal_free(struct journal *journal)
{
	struct journal_path *path, *next;

	if (!journal)
		return;
	path = journal->paths;
	HASH_CLEAR(hh, journal->paths);
	for (; path; path = next) {
		next = path->hh.next;
		free(path);
	}
	HASH_CLEAR(hh, journal->by_inode);
	for (uint32_t number = 1; number <= journal_file_count(journal); number++)
		free(journal_file(journal, number));
	bh_buf_free(&journal->files);
	bh_buf_free(&journal->loaded);
	bh_closep(&journal->fd);
	bh_closep(&journal->contents_fd);
	free(journal);
}

struct journal_path *journal_find_path(const struct journal *journal, const char *text)
{
	struct journal_path *path;

	HASH_FIND_STR(journal->paths, text, path);
	return path;
}

static struct journal_file *find_inode(const struct journal *journal, struct journal_inode inode)
{
	struct journal_file *file;

	HASH_FIND_BYHASHVALUE(hh, journal->by_inode, &inode, sizeof(inode), (unsigned)inode.ino,
			      file);
	return file;
}

struct journal_file *journal_find_file(const struct journal *journal,
				       const struct journal_stamp *stamp)
{
	struct journal_file *file =
		find_inode(journal, (struct journal_inode){ stamp->device, stamp->ino });

	/* The host may have deleted the file, and used its inode again. */
	return file && file->state.after.birth_ns == stamp->birth_ns &&
			       !((file->state.after.mode ^ stamp->mode) & S_IFMT)
		       ? file
		       : NULL;
}

void journal_forget_file(struct journal *journal, struct journal_file *file)
{
	if (file && find_inode(journal, file->inode) == file)
		HASH_DELETE(hh, journal->by_inode, file);
}

void journal_index_file(struct journal *journal, struct journal_file *file)
{
	const struct journal_inode inode = { file->state.after.device, file->state.after.ino };
	struct journal_file *holder = find_inode(journal, inode);

	if (holder == file)
		return;
	journal_forget_file(journal, holder);
	journal_forget_file(journal, file);
	file->inode = inode;
	HASH_ADD_BYHASHVALUE(hh, journal->by_inode, inode, sizeof(inode), (unsigned)inode.ino,
			     file);
}

struct journal_file *journal_enter_file(struct journal *journal,
					const struct journal_file_state *state)
{
	struct journal_file *file = bh_new(struct journal_file);

	bh_buf_append(&journal->files, &file, sizeof(struct journal_file *));
	file->state = *state;
	file->number = journal_file_count(journal);
	if (state->after.nlink > 0)
		journal_index_file(journal, file);
	return file;
}

struct journal_path *journal_enter_path(struct journal *journal, const char *text,
					const struct journal_path_state *state)
{
	size_t length = strlen(text);
	struct journal_path *path = bh_alloc(1, sizeof(*path) + length + 1);

	path->state = *state;
	memcpy(path->text, text, length + 1);
	HASH_ADD_KEYPTR(hh, journal->paths, path->text, length, path);
	return path;
}

static bool store(struct journal *journal, const void *data, size_t size, uint64_t offset)
{
	struct bh_err ignored;

	return bh_write_at(journal->fd, data, size, offset, &ignored) == 0;
}

void journal_mark_incomplete(struct journal *journal)
{
	if (!journal->incomplete)
		journal->incomplete = store(journal, &(uint32_t){ 1 }, sizeof(uint32_t),
					    offsetof(struct journal_header, incomplete));
}

static void reserve(struct journal *journal, uint64_t end)
{
	if (end + RESERVE_SIZE / 2 > journal->reserved &&
	    fallocate(journal->fd, FALLOC_FL_KEEP_SIZE, (off_t)journal->size,
		      (off_t)(end - journal->size + RESERVE_SIZE)) == 0)
		journal->reserved = end + RESERVE_SIZE;
}

/* Appends a record. Returns the offset of its state, or 0. */
static uint64_t append(struct journal *journal, enum journal_kind kind, const void *state,
		       size_t state_size, const void *tail, size_t tail_size)
{
	const struct journal_record record = { kind, (uint32_t)(state_size + tail_size) };
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };
	uint64_t start = journal->size;

	bh_buf_append(&bytes, &record, sizeof(record));
	bh_buf_append(&bytes, state, state_size);
	bh_buf_append(&bytes, tail, tail_size);
	if (!journal->full)
		reserve(journal, start + bytes.size);
	if (journal->full || start + bytes.size > JOURNAL_SIZE_MAX ||
	    !store(journal, bytes.data, bytes.size, start)) {
		/* A later record would pass what the run has made off as what was there before. */
		journal->full = true;
		journal_mark_incomplete(journal);
		return 0;
	}
	journal->size += bytes.size;
	return start + sizeof(record);
}

struct journal_file *journal_add_file(struct journal *journal,
				      const struct journal_file_state *state,
				      const struct bh_buf *tail)
{
	uint64_t offset =
		append(journal, JOURNAL_KIND_FILE, state, sizeof(*state), tail->data, tail->size);
	struct journal_file *file = offset ? journal_enter_file(journal, state) : NULL;

	if (file) {
		file->offset = offset;
		file->tail_hash = bh_checksum(tail->data, tail->size);
	}
	return file;
}

struct journal_path *journal_add_path(struct journal *journal, const char *text,
				      const struct journal_path_state *state)
{
	uint64_t offset =
		append(journal, JOURNAL_KIND_PATH, state, sizeof(*state), text, strlen(text) + 1);
	struct journal_path *path = offset ? journal_enter_path(journal, text, state) : NULL;

	if (path)
		path->offset = offset;
	return path;
}

void journal_update_file(struct journal *journal, const struct journal_file *file)
{
	if (file->offset && !store(journal, &file->state, sizeof(file->state), file->offset))
		journal_mark_incomplete(journal);
}

void journal_update_path(struct journal *journal, const struct journal_path *path)
{
	if (path->offset && !store(journal, &path->state, sizeof(path->state), path->offset))
		journal_mark_incomplete(journal);
}
