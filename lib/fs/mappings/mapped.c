#include "fs/mappings/mapped.h"

#include <utlist.h>

#include "base/alloc.h"

#define CHUNK_PAGES (FS_CHUNK_SIZE / FS_PAGE_SIZE)
/* All files together get checksums for 8 GiB, which take 14 MiB, and copies of 16 MiB. */
#define CHUNKS_MAX 131072
#define COPIES_MAX 256
/* Once large files have used that up, the first 64 MiB of the others share 1 GiB more. */
#define SMALL_FILE_CHUNKS 1024
#define SPARE_CHUNKS 16384

/* These values take the place of a page's checksum. */
enum {
	ABSENT,	 /* the guest does not have the page */
	UNKNOWN, /* the guest may have the page, with unknown content */
	ZEROS,
};

struct fs_chunk {
	uint64_t index;
	uint32_t sums[CHUNK_PAGES];
	uint8_t *copy;
	uint16_t copied;	      /* has a bit for each page that is in the copy */
	struct fs_chunk *prev, *next; /* link the chunks that have a copy */
};

struct fs_mapped {
	unsigned handles;
	bool overflowed;  /* the guest may have any page */
	bool conflicting; /* another side has changed the file since it overflowed */
	size_t count, capacity;
	struct fs_chunk **chunks; /* sorted by index */
};

static const uint8_t zero_page[FS_PAGE_SIZE];

void fs_mappings_init(struct fs_mappings *mappings, struct fs_core *core)
{
	*mappings = (struct fs_mappings){ core };
}

/* Returns a page's checksum, which is never ABSENT or UNKNOWN, and ZEROS only for zeros. */
static uint32_t sum_of(const uint8_t *page)
{
	uint64_t sum = 0, any = 0, word;

	for (size_t at = 0; at < FS_PAGE_SIZE; at += sizeof(word)) {
		memcpy(&word, page + at, sizeof(word));
		any |= word;
		sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
		sum ^= sum >> 32;
	}
	return any ? bh_max((uint32_t)sum, ZEROS + 1) : ZEROS;
}

static size_t first_from(const struct fs_mapped *mapped, uint64_t offset)
{
	size_t low = 0, high = mapped->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (mapped->chunks[middle]->index < offset / FS_CHUNK_SIZE)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct fs_chunk *find_chunk(const struct fs_mapped *mapped, uint64_t offset)
{
	size_t i = mapped ? first_from(mapped, offset) : 0;

	if (!mapped || i == mapped->count || mapped->chunks[i]->index != offset / FS_CHUNK_SIZE)
		return NULL;
	return mapped->chunks[i];
}

static struct fs_chunk *add_chunk(struct fs_mappings *mappings, struct fs_mapped *mapped,
				  uint64_t offset)
{
	size_t i = first_from(mapped, offset);

	if (mappings->chunk_count >=
	    CHUNKS_MAX + (mapped->count < SMALL_FILE_CHUNKS ? SPARE_CHUNKS : 0)) {
		mapped->overflowed = true;
		return NULL;
	}
	if (mapped->count == mapped->capacity) {
		mapped->capacity = 2 * mapped->capacity + 1;
		mapped->chunks = bh_realloc(mapped->chunks, mapped->capacity, sizeof(void *));
	}
	memmove(&mapped->chunks[i + 1], &mapped->chunks[i], (mapped->count++ - i) * sizeof(void *));
	mapped->chunks[i] = bh_new(struct fs_chunk);
	mapped->chunks[i]->index = offset / FS_CHUNK_SIZE;
	mappings->chunk_count++;
	return mapped->chunks[i];
}

static uint8_t *take_copy(struct fs_mappings *mappings, struct fs_chunk *chunk)
{
	if (chunk->copy) {
		DL_DELETE(mappings->copies, chunk);
		mappings->copy_count--;
	}
	chunk->copied = 0;
	return bh_take(&chunk->copy);
}

/* Gives a chunk room for a copy, at the cost of the chunk that was used least recently. */
static void renew_copy(struct fs_mappings *mappings, struct fs_chunk *chunk)
{
	if (chunk->copy) {
		DL_DELETE(mappings->copies, chunk);
	} else {
		chunk->copy = mappings->copy_count == COPIES_MAX
				      ? take_copy(mappings, mappings->copies)
				      : bh_realloc(NULL, 1, FS_CHUNK_SIZE);
		mappings->copy_count++;
	}
	DL_APPEND(mappings->copies, chunk);
}

static unsigned page_in_chunk(uint64_t offset)
{
	return offset / FS_PAGE_SIZE % CHUNK_PAGES;
}

/* Returns a page's remembered content, or NULL. */
static const uint8_t *content_of(const struct fs_chunk *chunk, unsigned page)
{
	if (chunk->sums[page] <= ZEROS)
		return chunk->sums[page] == ZEROS ? zero_page : NULL;
	return chunk->copied & 1u << page ? chunk->copy + (size_t)page * FS_PAGE_SIZE : NULL;
}

static void set_page(struct fs_mappings *mappings, struct fs_chunk *chunk, unsigned page,
		     const uint8_t *data)
{
	chunk->sums[page] = sum_of(data);
	if (chunk->sums[page] == ZEROS)
		return;
	renew_copy(mappings, chunk);
	memcpy(chunk->copy + (size_t)page * FS_PAGE_SIZE, data, FS_PAGE_SIZE);
	chunk->copied |= 1u << page;
}

static void patch_page(struct fs_mappings *mappings, struct fs_chunk *chunk, uint64_t offset,
		       const uint8_t *data, size_t size)
{
	unsigned page = page_in_chunk(offset);
	const uint8_t *old = content_of(chunk, page);
	uint8_t patched[FS_PAGE_SIZE];

	if (!old) {
		chunk->sums[page] = bh_min(chunk->sums[page], UNKNOWN);
		return;
	}
	memcpy(patched, old, FS_PAGE_SIZE);
	memcpy(patched + offset % FS_PAGE_SIZE, data, size);
	set_page(mappings, chunk, page, patched);
}

bool fs_mapped_open(struct fs_mappings *mappings, struct fs_node *node)
{
	if (!node->mapped)
		node->mapped = bh_new(struct fs_mapped);
	mappings->mappable++;
	return node->mapped->handles++ == 0;
}

void fs_mapped_close(struct fs_mappings *mappings, struct fs_node *node)
{
	struct fs_mapped *mapped = node->mapped;

	mappings->mappable--;
	if (--mapped->handles > 0)
		return;
	for (size_t i = 0; i < mapped->count; i++) {
		free(take_copy(mappings, mapped->chunks[i]));
		free(mapped->chunks[i]);
	}
	mappings->chunk_count -= mapped->count;
	free(mapped->chunks);
	free(mapped);
	node->mapped = NULL;
}

void fs_mapped_update(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
		      const uint8_t *data, size_t size)
{
	fs_guard(mappings->core);
	struct fs_chunk *chunk = find_chunk(node->mapped, offset);

	if (!chunk && node->mapped && size >= FS_PAGE_SIZE)
		chunk = add_chunk(mappings, node->mapped, offset);
	for (size_t part; chunk && size > 0; offset += part, data += part, size -= part) {
		part = bh_min(size, FS_PAGE_SIZE - offset % FS_PAGE_SIZE);
		if (part == FS_PAGE_SIZE)
			set_page(mappings, chunk, page_in_chunk(offset), data);
		else
			patch_page(mappings, chunk, offset, data, part);
	}
}

static void erase_in_chunk(struct fs_mappings *mappings, struct fs_chunk *chunk, uint64_t start,
			   uint64_t end)
{
	uint64_t offset = bh_max(start, chunk->index * FS_CHUNK_SIZE);

	end = bh_min(end, (chunk->index + 1) * FS_CHUNK_SIZE);
	for (size_t part; offset < end; offset += part) {
		part = bh_min(end - offset, FS_PAGE_SIZE - offset % FS_PAGE_SIZE);
		if (part == FS_PAGE_SIZE)
			chunk->sums[page_in_chunk(offset)] = ABSENT;
		else
			patch_page(mappings, chunk, offset, zero_page, part);
	}
}

void fs_mapped_erase(struct fs_mappings *mappings, struct fs_node *node, uint64_t start,
		     uint64_t end)
{
	fs_guard(mappings->core);
	struct fs_mapped *mapped = node->mapped;

	for (size_t i = mapped ? first_from(mapped, start) : 0;
	     mapped && i < mapped->count && mapped->chunks[i]->index <= end / FS_CHUNK_SIZE; i++)
		erase_in_chunk(mappings, mapped->chunks[i], start, end);
}

bool fs_mapped_original(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
			const uint8_t host[static FS_PAGE_SIZE], uint8_t out[static FS_PAGE_SIZE])
{
	fs_guard(mappings->core);
	const struct fs_chunk *chunk = find_chunk(node->mapped, offset);
	unsigned page = page_in_chunk(offset);
	const uint8_t *content = chunk ? content_of(chunk, page) : NULL;

	memcpy(out, content ?: host, FS_PAGE_SIZE);
	if (!chunk || chunk->sums[page] == ABSENT)
		return !node->mapped || !node->mapped->conflicting;
	return content || chunk->sums[page] == sum_of(host);
}

bool fs_mapped_lacks_copy(const struct fs_node *node, uint64_t offset)
{
	const struct fs_chunk *chunk = find_chunk(node->mapped, offset);
	unsigned page = page_in_chunk(offset);

	return chunk && chunk->sums[page] > ZEROS && !content_of(chunk, page);
}

void fs_mapped_offer_copy(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
			  const uint8_t host[static FS_PAGE_SIZE])
{
	uint32_t sum = sum_of(host);
	fs_guard(mappings->core);
	struct fs_chunk *chunk = find_chunk(node->mapped, offset);

	if (chunk && chunk->sums[page_in_chunk(offset)] == sum)
		set_page(mappings, chunk, page_in_chunk(offset), host);
}

bool fs_mapped_has_overflowed(const struct fs_node *node)
{
	return node->mapped && node->mapped->overflowed;
}

void fs_mapped_note_external_write(struct fs_node *node)
{
	if (fs_mapped_has_overflowed(node))
		node->mapped->conflicting = true;
}

uint64_t fs_mapped_seek(const struct fs_node *node, uint64_t offset, bool dirty)
{
	const struct fs_mapped *mapped = node->mapped;

	if (mapped && mapped->overflowed)
		return dirty ? offset : UINT64_MAX;
	for (size_t i = mapped ? first_from(mapped, offset) : 0; mapped && i < mapped->count; i++) {
		const struct fs_chunk *chunk = mapped->chunks[i];

		if (!dirty && offset < chunk->index * FS_CHUNK_SIZE)
			break;
		offset = bh_max(offset, chunk->index * FS_CHUNK_SIZE);
		for (; offset / FS_CHUNK_SIZE == chunk->index;
		     offset += FS_PAGE_SIZE - offset % FS_PAGE_SIZE) {
			if ((chunk->sums[page_in_chunk(offset)] != ABSENT) == dirty)
				return offset;
		}
	}
	return dirty ? UINT64_MAX : offset;
}
