#include "journal/contents.h"

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file_io.h"

/*
 * A file that is larger than this, or installed, may not take the last eighth of the cap. So
 * deleting such files leaves room for the sources that are edited afterwards.
 */
#define SMALL_FILE_MAX (256 * BH_KIB)

/* Finds the next piece of data from *offset on, and returns its size, or 0 at the end. */
static uint64_t find_data(int fd, uint64_t *offset, uint64_t size)
{
	off_t data, hole;

	if (*offset >= size || size <= SMALL_FILE_MAX)
		return size - bh_min(size, *offset);
	data = lseek(fd, (off_t)*offset, SEEK_DATA);
	if (data < 0)
		return errno == ENXIO ? 0 : size - *offset;
	*offset = bh_min((uint64_t)data, size);
	hole = lseek(fd, data, SEEK_HOLE);
	return (hole <= data ? size : bh_min((uint64_t)hole, size)) - *offset;
}

static uint64_t stored_size(int fd, uint64_t size)
{
	uint64_t total = 0;

	for (uint64_t offset = 0, part; (part = find_data(fd, &offset, size)); offset += part)
		total += part + (part / JOURNAL_CHUNK_MAX + 1) * sizeof(struct journal_chunk);
	return total;
}

/* Writes a file's chunks from *end on, and moves that. Returns the flag for how it went. */
static unsigned copy_chunks(struct journal *journal, int fd, uint64_t size, uint64_t *end)
{
	bh_auto(bh_freep) struct journal_chunk *chunk =
		bh_realloc(NULL, 1, sizeof(*chunk) + bh_min(size, JOURNAL_CHUNK_MAX));
	struct bh_err ignored;

	for (uint64_t offset = 0, part; (part = find_data(fd, &offset, size)); offset += part) {
		part = bh_min(part, JOURNAL_CHUNK_MAX);
		if (*end + sizeof(*chunk) + part > journal->host.contents_max)
			return JOURNAL_OVER_CAP;
		if (bh_read_at(fd, chunk + 1, part, offset, &ignored) < 0)
			return JOURNAL_UNSAVED;
		*chunk = (struct journal_chunk){ offset, part, bh_hash(offset, chunk + 1, part) };
		if (bh_write_at(journal->contents_fd, chunk, sizeof(*chunk) + part, *end,
				&ignored) < 0)
			return JOURNAL_UNSAVED;
		*end += sizeof(*chunk) + part;
	}
	return JOURNAL_SAVED;
}

void journal_save_contents(struct journal *journal, struct journal_file *file, int fd,
			   bool installed)
{
	uint64_t start = journal->contents_size, end = start, most = journal->host.contents_max;
	uint64_t size = file->state.before.size, needed = stored_size(fd, size);
	unsigned outcome =
		(installed || needed > SMALL_FILE_MAX) && start + needed > most - most / 8
			? JOURNAL_OVER_CAP
			: copy_chunks(journal, fd, size, &end);

	file->state.flags |= outcome;
	if (outcome == JOURNAL_SAVED) {
		file->state.contents_offset = start;
		file->state.contents_size = end - start;
		journal->contents_size = end;
	} else {
		(void)!ftruncate(journal->contents_fd, (off_t)start);
	}
}

static int refuse_damage(struct bh_err *err)
{
	return bh_refuse(err, EBADMSG, "its saved contents are damaged");
}

int journal_read_contents(const struct journal *journal, const struct journal_file *file,
			  journal_sink *sink, void *context, struct bh_err *err)
{
	uint64_t next = file->state.contents_offset, left = file->state.contents_size;
	const uint64_t size = file->state.before.size;
	bh_auto(bh_freep) void *data = bh_realloc(NULL, 1, bh_min(size, JOURNAL_CHUNK_MAX) + 1);
	struct journal_chunk chunk;

	if (next > journal->contents_size || left > journal->contents_size - next)
		return refuse_damage(err);
	for (uint64_t reached = 0; left > 0; reached = chunk.offset + chunk.size) {
		if (left < sizeof(chunk))
			return refuse_damage(err);
		if (bh_read_at(journal->contents_fd, &chunk, sizeof(chunk), next, err) < 0)
			return bh_err_result(err);
		next += sizeof(chunk);
		left -= sizeof(chunk);
		if (chunk.size == 0 || chunk.size > bh_min(left, JOURNAL_CHUNK_MAX) ||
		    chunk.offset < reached || chunk.offset > size ||
		    chunk.size > size - chunk.offset)
			return refuse_damage(err);
		if (bh_read_at(journal->contents_fd, data, chunk.size, next, err) < 0)
			return bh_err_result(err);
		if (bh_hash(chunk.offset, data, chunk.size) != chunk.checksum)
			return refuse_damage(err);
		if (sink(context, data, chunk.size, chunk.offset, err) < 0)
			return bh_err_result(err);
		next += chunk.size;
		left -= chunk.size;
	}
	return 0;
}
