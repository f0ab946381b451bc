/*
 * Says where each page of a guest's RAM lies: in a layer, which is a file of pages that never
 * changes, or nowhere because it holds only zeroes. A snapshot adds one layer, which has the pages
 * that lie nowhere else yet. This file only does the sums, and touches neither memory nor files.
 */
#pragma once

#include "base/err.h"
#include "protocol/machine.pb-c.h"
#include "protocol/vm.h"

/* Each extent costs a mapping, of which Linux gives a process 65,530 by default. */
#define PAGE_MAP_EXTENTS_MAX 16384

/* An extent's layer is an index, or one of these. */
enum {
	PAGES_OF_ZEROES = VM_LAYERS_MAX,
	PAGES_UNSAVED,
};

struct page_extent {
	uint64_t pages;
	unsigned layer;
	uint64_t layer_page; /* where it starts in a layer's file */
};

/* The extents follow each other from the first page on. It starts as { 0 }. */
struct page_map {
	struct page_extent *extents;
	size_t count, capacity;
	uint64_t pages;
	unsigned layer_count;
	uint64_t layer_pages[VM_LAYERS_MAX]; /* the size of each file */
};

/* Empties a map. It suits bh_auto. */
void page_map_free(struct page_map *map);

/* Adds pages at the end. They join the last extent if they continue it. */
void page_map_append(struct page_map *map, struct page_extent extent);

/*
 * Gives the unsaved pages their places in a new layer, which becomes the last. That layer also
 * takes in what is left of the lost layers, and of those that are mostly dead or one too many, and
 * enough short extents to keep the map small. Returns the old layers that stay, as bits.
 */
uint32_t page_map_add_layer(struct page_map *map, uint32_t lost_layers);

/* Returns the stored form of a map that has no unsaved pages. */
Machine__PageMap *page_map_encode(const struct page_map *map);

/* Fills an empty map whose layers are set. It fails if an extent lies beyond its layer. */
int page_map_decode(struct page_map *map, const Machine__PageMap *stored, struct bh_err *err);
