/* Two compact containers. A guest can know a million files, so each byte of overhead counts. */
#pragma once

#include "base/checksum.h"

/* A chained hash table whose links live in the members. It starts as { 0 }. */
struct fs_table {
	struct fs_link **buckets;
	uint32_t size; /* 0 or a power of two */
	uint32_t count;
};

struct fs_link {
	struct fs_link *next;
	uint32_t hash;
};

/* Returns the part of bh_hash that a link has room for. */
static inline uint32_t fs_hash(uint64_t seed, const void *data, size_t size)
{
	return (uint32_t)bh_hash(seed, data, size);
}

void fs_table_add(struct fs_table *table, struct fs_link *link, uint32_t hash);
void fs_table_remove(struct fs_table *table, struct fs_link *link);

/* Returns the next link with this hash, or the first if after is NULL. */
struct fs_link *fs_table_next(const struct fs_table *table, uint32_t hash, struct fs_link *after);

#define FS_TABLE_FOREACH(table, hash, link)                                 \
	for (struct fs_link *link = fs_table_next(table, hash, NULL); link; \
	     link = fs_table_next(table, hash, link))

/* Frees the buckets, and leaves the members alone. */
void fs_table_free(struct fs_table *table);

/* A table that gives pointers ids. The first is 1, and an id that was removed finds nothing. */
struct fs_ids {
	struct fs_slot {
		void *item;
		uint32_t generation;
		uint32_t next_free;
	} * slots; /* slot 0 stays empty */
	uint32_t size;
	uint32_t first_free;
	uint32_t count;
};

uint64_t fs_ids_add(struct fs_ids *ids, void *item);
void *fs_ids_find(const struct fs_ids *ids, uint64_t id);
void fs_ids_remove(struct fs_ids *ids, uint64_t id);

/* Returns the next item from *cursor on, which starts at 0. The set may change between calls. */
void *fs_ids_next(const struct fs_ids *ids, uint32_t *cursor);

void fs_ids_free(struct fs_ids *ids);
