#include "fs/core/table.h"

#include "base/alloc.h"

#define FIRST_SIZE 64

static void push(struct fs_table *table, struct fs_link *link)
{
	struct fs_link **bucket = &table->buckets[link->hash & (table->size - 1)];

	link->next = *bucket;
	*bucket = link;
}

static void grow_table(struct fs_table *table)
{
	struct fs_table old = *table;

	table->size = old.size ? old.size * 2 : FIRST_SIZE;
	table->buckets = bh_alloc(table->size, sizeof(struct fs_link *));
	for (uint32_t i = 0; i < old.size; i++) {
		for (struct fs_link *link = old.buckets[i], *next; link; link = next) {
			next = link->next;
			push(table, link);
		}
	}
	free(old.buckets);
}

void fs_table_add(struct fs_table *table, struct fs_link *link, uint32_t hash)
{
	if (table->count == table->size)
		grow_table(table);
	table->count++;
	link->hash = hash;
	push(table, link);
}

void fs_table_remove(struct fs_table *table, struct fs_link *link)
{
	struct fs_link **place = &table->buckets[link->hash & (table->size - 1)];

	while (*place != link)
		place = &(*place)->next;
	*place = link->next;
	table->count--;
}

struct fs_link *fs_table_next(const struct fs_table *table, uint32_t hash, struct fs_link *after)
{
	struct fs_link *link;

	if (!table->size)
		return NULL;
	link = after ? after->next : table->buckets[hash & (table->size - 1)];
	while (link && link->hash != hash)
		link = link->next;
	return link;
}

void fs_table_free(struct fs_table *table)
{
	free(table->buckets);
	*table = (struct fs_table){ 0 };
}

static void grow_ids(struct fs_ids *ids)
{
	uint32_t old_size = ids->size;

	ids->size = old_size ? old_size * 2 : FIRST_SIZE;
	ids->slots = bh_realloc(ids->slots, ids->size, sizeof(*ids->slots));
	for (uint32_t i = ids->size; i-- > old_size;) {
		ids->slots[i] = (struct fs_slot){ .next_free = ids->first_free };
		if (i > 0)
			ids->first_free = i;
	}
}

uint64_t fs_ids_add(struct fs_ids *ids, void *item)
{
	uint32_t index;

	if (!ids->first_free)
		grow_ids(ids);
	index = ids->first_free;
	ids->first_free = ids->slots[index].next_free;
	ids->slots[index].item = item;
	ids->count++;
	return (uint64_t)ids->slots[index].generation << 32 | index;
}

void *fs_ids_find(const struct fs_ids *ids, uint64_t id)
{
	uint32_t index = (uint32_t)id;

	if (index >= ids->size || ids->slots[index].generation != id >> 32)
		return NULL;
	return ids->slots[index].item;
}

void fs_ids_remove(struct fs_ids *ids, uint64_t id)
{
	struct fs_slot *slot = &ids->slots[(uint32_t)id];

	*slot = (struct fs_slot){ NULL, slot->generation + 1, ids->first_free };
	ids->first_free = (uint32_t)id;
	ids->count--;
}

void *fs_ids_next(const struct fs_ids *ids, uint32_t *cursor)
{
	while (*cursor < ids->size) {
		void *item = ids->slots[(*cursor)++].item;

		if (item)
			return item;
	}
	return NULL;
}

void fs_ids_free(struct fs_ids *ids)
{
	free(ids->slots);
	*ids = (struct fs_ids){ 0 };
}
