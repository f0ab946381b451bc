#include "vmm/snapshot/page_map.h"

#include "base/alloc.h"
#include "base/message.h"

#define EXTENTS_FEW 256 /* a restore maps so many in well under a millisecond */
#define EXTRA_PAGES_MIN 256
#define PAGES_MAX (UINT64_C(1) << 40)

void page_map_free(struct page_map *map)
{
	free(map->extents);
	*map = (struct page_map){ 0 };
}

static bool is_in_layer(const struct page_extent *extent)
{
	return extent->layer < VM_LAYERS_MAX;
}

static bool continues(const struct page_extent *last, const struct page_extent *next)
{
	return last->layer == next->layer &&
	       (!is_in_layer(last) || last->layer_page + last->pages == next->layer_page);
}

void page_map_append(struct page_map *map, struct page_extent extent)
{
	if (extent.pages == 0)
		return;
	map->pages += extent.pages;
	if (map->count > 0 && continues(&map->extents[map->count - 1], &extent)) {
		map->extents[map->count - 1].pages += extent.pages;
		return;
	}
	if (map->count == map->capacity) {
		map->capacity = 2 * map->capacity + 16;
		map->extents = bh_realloc(map->extents, map->capacity, sizeof(extent));
	}
	map->extents[map->count++] = extent;
}

struct census {
	uint64_t pages[PAGES_UNSAVED + 1]; /* by the layer of their extents */
};

static struct census take_census(const struct page_map *map)
{
	struct census census = { 0 };

	for (size_t i = 0; i < map->count; i++)
		census.pages[map->extents[i].layer] += map->extents[i].pages;
	return census;
}

/* Counts as unsaved the extents of these layers, and those that are no longer than short_pages. */
static void mark_unsaved(struct page_map *map, uint32_t layers, uint64_t short_pages)
{
	size_t count = map->count;

	map->count = map->pages = 0;
	for (size_t i = 0; i < count; i++) {
		struct page_extent extent = map->extents[i];

		if (layers >> extent.layer & 1 || extent.pages <= short_pages)
			extent.layer = PAGES_UNSAVED;
		page_map_append(map, extent);
	}
}

/* Copying the rest of a layer that is half dead costs less than the writes that killed it did. */
static uint32_t choose_merged(const struct page_map *map, uint32_t lost_layers)
{
	struct census live = take_census(map);
	unsigned kept = 0, smallest = 0;
	uint32_t merged = 0;

	for (unsigned layer = 0; layer < map->layer_count; layer++) {
		if (lost_layers >> layer & 1 || 2 * live.pages[layer] < map->layer_pages[layer])
			merged |= 1u << layer;
		else if (kept++ == 0 || live.pages[layer] < live.pages[smallest])
			smallest = layer;
	}
	return kept == VM_LAYERS_MAX ? merged | 1u << smallest : merged;
}

static uint64_t count_short_pages(const struct page_map *map, uint64_t short_pages)
{
	uint64_t total = 0;

	for (const struct page_extent *e = map->extents; e < map->extents + map->count; e++)
		if (e->layer != PAGES_UNSAVED && e->pages <= short_pages)
			total += e->pages;
	return total;
}

/* Writes up to a quarter more for the sake of fewer extents, and more only where it has to. */
static void absorb_short_extents(struct page_map *map)
{
	uint64_t allowance = bh_max(take_census(map).pages[PAGES_UNSAVED] / 4, EXTRA_PAGES_MIN);

	for (uint64_t short_pages = 1; map->count > EXTENTS_FEW; short_pages *= 2) {
		uint64_t cost = count_short_pages(map, short_pages);

		if (cost > allowance && map->count <= PAGE_MAP_EXTENTS_MAX)
			return;
		allowance -= bh_min(allowance, cost);
		mark_unsaved(map, 0, short_pages);
	}
}

/* Drops the layers that no extent uses, and closes the ranks. */
static uint32_t drop_dead_layers(struct page_map *map)
{
	struct census live = take_census(map);
	unsigned places[VM_LAYERS_MAX] = { 0 }, count = 0;
	uint32_t kept = 0;

	for (unsigned layer = 0; layer < map->layer_count; layer++) {
		if (live.pages[layer] == 0)
			continue;
		kept |= 1u << layer;
		places[layer] = count;
		map->layer_pages[count++] = map->layer_pages[layer];
	}
	map->layer_count = count;
	for (struct page_extent *e = map->extents; e < map->extents + map->count; e++)
		if (is_in_layer(e))
			e->layer = places[e->layer];
	return kept;
}

uint32_t page_map_add_layer(struct page_map *map, uint32_t lost_layers)
{
	uint64_t size = 0;
	uint32_t kept;

	mark_unsaved(map, choose_merged(map, lost_layers), 0);
	absorb_short_extents(map);
	kept = drop_dead_layers(map);
	for (struct page_extent *e = map->extents; e < map->extents + map->count; e++) {
		if (e->layer != PAGES_UNSAVED)
			continue;
		*e = (struct page_extent){ e->pages, map->layer_count, size };
		size += e->pages;
	}
	map->layer_pages[map->layer_count++] = size;
	return kept;
}

Machine__PageMap *page_map_encode(const struct page_map *map)
{
	Machine__PageMap *stored = bh_message_new(&machine__page_map__descriptor);

	stored->n_pages = stored->n_layers = stored->n_layer_pages = map->count;
	stored->pages = bh_alloc(map->count + 1, sizeof(*stored->pages));
	stored->layers = bh_alloc(map->count + 1, sizeof(*stored->layers));
	stored->layer_pages = bh_alloc(map->count + 1, sizeof(*stored->layer_pages));
	for (size_t i = 0; i < map->count; i++) {
		const struct page_extent *extent = &map->extents[i];

		stored->pages[i] = extent->pages;
		if (is_in_layer(extent)) {
			stored->layers[i] = extent->layer + 1;
			stored->layer_pages[i] = extent->layer_page;
		}
	}
	return stored;
}

static bool fits(const struct page_map *map, const struct page_extent *extent)
{
	if (extent->pages > PAGES_MAX)
		return false;
	return !is_in_layer(extent) ||
	       (extent->layer_page <= PAGES_MAX &&
		extent->layer_page + extent->pages <= map->layer_pages[extent->layer]);
}

int page_map_decode(struct page_map *map, const Machine__PageMap *stored, struct bh_err *err)
{
	size_t count = stored->n_pages;

	if (count > PAGE_MAP_EXTENTS_MAX || stored->n_layers != count ||
	    stored->n_layer_pages != count)
		return bh_refuse(err, EBADMSG, "its map of memory is damaged");
	for (size_t i = 0; i < count; i++) {
		uint32_t number = stored->layers[i];
		struct page_extent extent = { stored->pages[i],
					      number ? number - 1 : PAGES_OF_ZEROES,
					      stored->layer_pages[i] };

		if (number > map->layer_count || !fits(map, &extent))
			return bh_refuse(err, EBADMSG,
					 "its map of memory reaches beyond its files");
		page_map_append(map, extent);
	}
	return 0;
}
