#include "disk/layer.h"

#include <endian.h>
#include <inttypes.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file_io.h"
#include "base/thread.h"

#define MAGIC "bhlayer"
#define FORMAT_VERSION 1

#define SECTOR_BYTES UINT64_C(512)
#define SECTORS_PER_BLOCK (LAYER_BLOCK_BYTES / SECTOR_BYTES)
#define WORD_BITS UINT64_C(64)
#define MAP_WORDS 63
#define BLOCKS_PER_SECTOR (MAP_WORDS * WORD_BITS)
#define GROUP_WORDS 59
#define GROUPS_MAX (GROUP_WORDS * WORD_BITS)

#define CLEAN_SECTORS_MAX 128
#define DIRTY_SECTORS_MAX 2048

/* These two are kept in the file's byte order. */

struct header {
	char magic[8];
	uint32_t version;
	uint32_t block_bytes;
	uint64_t size_bytes;
	uint64_t base_bytes;
	/* All sectors of a group in use are written, so that a hole among them shows as damage. */
	uint64_t groups_in_use[GROUP_WORDS];
	uint64_t checksum;
};

struct map_sector {
	uint64_t words[MAP_WORDS];
	uint64_t checksum;
};

_Static_assert(sizeof(struct header) == SECTOR_BYTES && sizeof(struct map_sector) == SECTOR_BYTES,
	       "each must change in one write");

struct cached_sector {
	uint64_t index;
	struct map_sector sector;
	uint64_t changes;   /* how often it has changed */
	uint64_t committed; /* how many of those the file has */
	UT_hash_handle hh;
};

struct geometry {
	uint64_t blocks;
	uint64_t group_sectors;
	uint64_t blocks_offset;
};

struct layer {
	int fd;
	struct layer_shape shape;
	struct geometry geometry;

	pthread_mutex_t commit_lock; /* comes before lock */
	int sync_failure;

	pthread_mutex_t lock;
	struct header header;
	struct cached_sector *cache;
	size_t dirty_count;
};

/* A commit works on copies, so that the guest can go on writing. */
struct commit {
	struct header header;
	struct cached_sector *sectors;
	size_t count;
};

static bool has_bit(const uint64_t *words, uint64_t bit)
{
	return le64toh(words[bit / WORD_BITS]) >> bit % WORD_BITS & 1;
}

/* Returns whether any was clear. */
static bool set_bits(uint64_t *words, uint64_t bit, uint64_t count)
{
	bool changed = false;

	while (count > 0) {
		uint64_t part = bh_min(count, WORD_BITS - bit % WORD_BITS);
		uint64_t mask = htole64(UINT64_MAX >> (WORD_BITS - part) << bit % WORD_BITS);

		changed |= (words[bit / WORD_BITS] & mask) != mask;
		words[bit / WORD_BITS] |= mask;
		bit += part;
		count -= part;
	}
	return changed;
}

/* Counts the bits from one on that have a value, up to the end of the sector. */
static uint64_t count_alike(const struct map_sector *sector, uint64_t first, bool value)
{
	for (uint64_t bit = first; bit < BLOCKS_PER_SECTOR; bit += WORD_BITS - bit % WORD_BITS) {
		uint64_t word = le64toh(sector->words[bit / WORD_BITS]);
		uint64_t others = (value ? ~word : word) >> bit % WORD_BITS;

		if (others)
			return bit + __builtin_ctzll(others) - first;
	}
	return BLOCKS_PER_SECTOR - first;
}

static uint64_t header_checksum(const struct header *header)
{
	return htole64(bh_checksum(header, offsetof(struct header, checksum)));
}

/* The index is part of it, so that a sector in the wrong place shows as damage. */
static uint64_t sector_checksum(const struct map_sector *sector, uint64_t index)
{
	return htole64(bh_checksum(sector->words, sizeof(sector->words)) ^ index);
}

static uint64_t sector_offset(uint64_t index)
{
	return LAYER_BLOCK_BYTES + index * SECTOR_BYTES;
}

static bool is_possible(const struct layer_shape *shape)
{
	return shape->size_bytes > 0 && shape->size_bytes <= LAYER_SIZE_MAX &&
	       shape->size_bytes % LAYER_BLOCK_BYTES == 0 && shape->base_bytes <= shape->size_bytes;
}

static struct geometry lay_out(const struct layer_shape *shape)
{
	uint64_t blocks = shape->size_bytes / LAYER_BLOCK_BYTES;
	uint64_t sectors = bh_round_up(blocks, BLOCKS_PER_SECTOR) / BLOCKS_PER_SECTOR;
	uint64_t group_sectors = bh_round_up(sectors, GROUPS_MAX * SECTORS_PER_BLOCK) / GROUPS_MAX;

	return (struct geometry){ blocks, group_sectors,
				  sector_offset(bh_round_up(sectors, group_sectors)) };
}

int layer_create(int fd, const struct layer_shape *shape, struct bh_err *err)
{
	struct header header = {
		.magic = MAGIC,
		.version = htole32(FORMAT_VERSION),
		.block_bytes = htole32(LAYER_BLOCK_BYTES),
		.size_bytes = htole64(shape->size_bytes),
		.base_bytes = htole64(shape->base_bytes),
	};

	if (!is_possible(shape))
		return bh_refuse(err, EINVAL,
				 "a disk's size must be a multiple of 4 KiB, of at most %" PRIu64
				 " GiB, and not %" PRIu64 " bytes",
				 LAYER_SIZE_MAX / BH_GIB, shape->size_bytes);
	header.checksum = header_checksum(&header);
	if (ftruncate(fd, (off_t)(lay_out(shape).blocks_offset + shape->size_bytes)) < 0)
		return bh_fail(err, errno, "make a sparse file of %" PRIu64 " MiB",
			       shape->size_bytes / BH_MIB);
	return bh_write_at(fd, &header, sizeof(header), 0, err);
}

static int read_header(struct layer *layer, struct bh_err *err)
{
	struct header *header = &layer->header;
	off_t file_size = lseek(layer->fd, 0, SEEK_END);

	if (file_size < 0)
		return bh_fail(err, errno, "find its size");
	if ((uint64_t)file_size < sizeof(*header))
		return bh_refuse(err, EBADMSG, "it is truncated");
	if (bh_read_at(layer->fd, header, sizeof(*header), 0, err) < 0)
		return bh_err_result(err);
	if (memcmp(header->magic, MAGIC, sizeof(header->magic)) != 0)
		return bh_refuse(err, EBADMSG, "it is not a layer");
	if (header->checksum != header_checksum(header))
		return bh_refuse(err, EBADMSG, "its header is damaged");
	if (le32toh(header->version) != FORMAT_VERSION)
		return bh_refuse(err, ENOTSUP, "it is in format %u, which needs a newer bulkhead",
				 le32toh(header->version));
	layer->shape =
		(struct layer_shape){ le64toh(header->size_bytes), le64toh(header->base_bytes) };
	if (le32toh(header->block_bytes) != LAYER_BLOCK_BYTES || !is_possible(&layer->shape))
		return bh_refuse(err, EBADMSG, "its header is damaged");
	layer->geometry = lay_out(&layer->shape);
	if ((uint64_t)file_size < layer_offset(layer, layer->geometry.blocks))
		return bh_refuse(err, EBADMSG, "it is truncated");
	return 0;
}

int layer_open(int fd, struct layer **out, struct bh_err *err)
{
	bh_auto(layer_freep) struct layer *layer = bh_new(struct layer);

	layer->fd = fd;
	pthread_mutex_init(&layer->commit_lock, NULL);
	pthread_mutex_init(&layer->lock, NULL);
	if (read_header(layer, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&layer);
	return 0;
}

static bool is_dirty(const struct cached_sector *cached)
{
	return cached->changes != cached->committed;
}

static void forget_sectors(struct layer *layer, bool keep_dirty)
{
	struct cached_sector *cached = layer->cache, *next;

	HASH_CLEAR(hh, layer->cache);
	for (; cached; cached = next) {
		next = cached->hh.next;
		if (keep_dirty && is_dirty(cached))
			HASH_ADD(hh, layer->cache, index, sizeof(cached->index), cached);
		else
			free(cached);
	}
}

void layer_free(struct layer *layer)
{
	if (!layer)
		return;
	forget_sectors(layer, false);
	free(layer);
}

const struct layer_shape *layer_shape(const struct layer *layer)
{
	return &layer->shape;
}

uint64_t layer_offset(const struct layer *layer, uint64_t block)
{
	return layer->geometry.blocks_offset + block * LAYER_BLOCK_BYTES;
}

static struct cached_sector *find_cached(const struct layer *layer, uint64_t index)
{
	struct cached_sector *cached;

	HASH_FIND(hh, layer->cache, &index, sizeof(index), cached);
	return cached;
}

static bool is_stored(const struct layer *layer, uint64_t index)
{
	return has_bit(layer->header.groups_in_use, index / layer->geometry.group_sectors);
}

static void trim_cache(struct layer *layer)
{
	if (HASH_COUNT(layer->cache) - layer->dirty_count >= CLEAN_SECTORS_MAX)
		forget_sectors(layer, true);
}

/* Returns NULL on failure. The sector stays valid until the next load, or the end of the lock. */
static struct cached_sector *load_sector(struct layer *layer, uint64_t index, struct bh_err *err)
{
	struct cached_sector *cached = find_cached(layer, index);
	struct map_sector sector = { 0 };

	if (cached)
		return cached;
	if (is_stored(layer, index)) {
		if (bh_read_at(layer->fd, &sector, sizeof(sector), sector_offset(index), err) < 0)
			return NULL;
		if (sector.checksum != sector_checksum(&sector, index)) {
			bh_err_set(err, EBADMSG, false, "its map is damaged at byte %" PRIu64,
				   sector_offset(index));
			return NULL;
		}
	}
	trim_cache(layer);
	cached = bh_new(struct cached_sector);
	cached->index = index;
	cached->sector = sector;
	HASH_ADD(hh, layer->cache, index, sizeof(cached->index), cached);
	return cached;
}

/* Does what layer_find does, as far as the end of the block's sector. */
static int64_t find_in_sector(struct layer *layer, uint64_t block, bool *held, struct bh_err *err)
{
	uint64_t index = block / BLOCKS_PER_SECTOR, bit = block % BLOCKS_PER_SECTOR;
	const struct cached_sector *cached;

	*held = false;
	if (!is_stored(layer, index) && !find_cached(layer, index))
		return (int64_t)(BLOCKS_PER_SECTOR - bit);
	cached = load_sector(layer, index, err);
	if (!cached)
		return bh_err_result(err);
	*held = has_bit(cached->sector.words, bit);
	return (int64_t)count_alike(&cached->sector, bit, *held);
}

int64_t layer_find(struct layer *layer, uint64_t block, uint64_t max_count, bool *held,
		   struct bh_err *err)
{
	bh_guard(&layer->lock);
	uint64_t count = 0;

	*held = false;
	if (block >= layer->geometry.blocks)
		return (int64_t)max_count;
	max_count = bh_min(max_count, layer->geometry.blocks - block);
	do {
		bool next_held;
		int64_t more = find_in_sector(layer, block + count, &next_held, err);

		if (more < 0)
			return more;
		if (count > 0 && next_held != *held)
			break;
		*held = next_held;
		count += more;
	} while (count < max_count && (block + count) % BLOCKS_PER_SECTOR == 0);
	return (int64_t)bh_min(count, max_count);
}

static int mark_in_sector(struct layer *layer, uint64_t block, uint64_t count, struct bh_err *err)
{
	bh_guard(&layer->lock);
	struct cached_sector *cached = load_sector(layer, block / BLOCKS_PER_SECTOR, err);

	if (!cached)
		return bh_err_result(err);
	if (set_bits(cached->sector.words, block % BLOCKS_PER_SECTOR, count)) {
		layer->dirty_count += !is_dirty(cached);
		cached->changes++;
	}
	return 0;
}

static bool is_crowded(struct layer *layer)
{
	bh_guard(&layer->lock);

	return layer->dirty_count >= DIRTY_SECTORS_MAX;
}

int layer_mark(struct layer *layer, uint64_t block, uint64_t count, struct bh_err *err)
{
	if (block > layer->geometry.blocks || count > layer->geometry.blocks - block)
		return bh_refuse(err, ERANGE, "block %" PRIu64 " lies beyond the layer", block);
	while (count > 0) {
		uint64_t part = bh_min(count, BLOCKS_PER_SECTOR - block % BLOCKS_PER_SECTOR);

		if ((is_crowded(layer) && layer_commit(layer, err) < 0) ||
		    mark_in_sector(layer, block, part, err) < 0)
			return bh_err_result(err);
		block += part;
		count -= part;
	}
	return 0;
}

static void commit_free(struct commit *commit)
{
	free(commit->sectors);
}

static struct commit begin_commit(struct layer *layer)
{
	bh_guard(&layer->lock);
	struct commit commit = { layer->header,
				 bh_alloc(layer->dirty_count + 1, sizeof(*commit.sectors)) };

	for (const struct cached_sector *cached = layer->cache; cached; cached = cached->hh.next)
		if (is_dirty(cached))
			commit.sectors[commit.count++] = *cached;
	return commit;
}

static void end_commit(struct layer *layer, const struct commit *commit)
{
	bh_guard(&layer->lock);

	layer->header = commit->header;
	for (size_t i = 0; i < commit->count; i++) {
		struct cached_sector *cached = find_cached(layer, commit->sectors[i].index);

		cached->committed = commit->sectors[i].changes;
		layer->dirty_count -= !is_dirty(cached);
	}
	trim_cache(layer);
}

static int write_empty_group(struct layer *layer, uint64_t group, struct bh_err *err)
{
	uint64_t count = layer->geometry.group_sectors, first = group * count;
	bh_auto(bh_freep) struct map_sector *sectors = bh_alloc(count, sizeof(*sectors));

	for (uint64_t i = 0; i < count; i++)
		sectors[i].checksum = sector_checksum(&sectors[i], first + i);
	return bh_write_at(layer->fd, sectors, count * SECTOR_BYTES, sector_offset(first), err);
}

static int start_new_groups(struct layer *layer, struct commit *commit, struct bh_err *err)
{
	for (size_t i = 0; i < commit->count; i++) {
		uint64_t group = commit->sectors[i].index / layer->geometry.group_sectors;

		if (set_bits(commit->header.groups_in_use, group, 1) &&
		    write_empty_group(layer, group, err) < 0)
			return bh_err_result(err);
	}
	commit->header.checksum = header_checksum(&commit->header);
	return 0;
}

static int write_map(struct layer *layer, struct commit *commit, struct bh_err *err)
{
	for (size_t i = 0; i < commit->count; i++) {
		struct map_sector *sector = &commit->sectors[i].sector;
		uint64_t index = commit->sectors[i].index;

		sector->checksum = sector_checksum(sector, index);
		if (bh_write_at(layer->fd, sector, sizeof(*sector), sector_offset(index), err) < 0)
			return bh_err_result(err);
	}
	if (memcmp(&commit->header, &layer->header, sizeof(commit->header)) == 0)
		return 0;
	return bh_write_at(layer->fd, &commit->header, sizeof(commit->header), 0, err);
}

/* Linux reports a failed write-back once, and then treats the pages as written. */
static int sync_file(struct layer *layer, struct bh_err *err)
{
	if (!layer->sync_failure && TEMP_FAILURE_RETRY(fdatasync(layer->fd)) < 0)
		layer->sync_failure = errno;
	if (layer->sync_failure)
		return bh_refuse(err, EIO, "the host failed to store data: %s",
				 strerror(layer->sync_failure));
	return 0;
}

/* The first sync makes the data and the new groups durable, before anything points to them. */
int layer_commit(struct layer *layer, struct bh_err *err)
{
	bh_guard(&layer->commit_lock);
	bh_auto(commit_free) struct commit commit = begin_commit(layer);

	if (commit.count == 0)
		return sync_file(layer, err);
	if (start_new_groups(layer, &commit, err) < 0 || sync_file(layer, err) < 0 ||
	    write_map(layer, &commit, err) < 0 || sync_file(layer, err) < 0)
		return bh_err_result(err);
	end_commit(layer, &commit);
	return 0;
}
