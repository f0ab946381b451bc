/* Moves pages between a guest's RAM and the layers that a page map describes. The guest is paused.
 */
#pragma once

#include "vmm/snapshot/page_map.h"

/* The boot memory and then the added memory, whose pages a page map counts as one row. */
struct page_areas {
	struct page_area {
		uint8_t *host;
		uint64_t pages;
	} parts[2];
};

uint64_t pages_count(const struct page_areas *ram);

/* These two set a bit for each page of an area that may have changed, from the bit first on. */

/* For a private mapping, finds the pages that are no longer a file's. See proc_pid_pagemap(5). */
int pages_find_private(int pagemap_fd, struct page_area area, uint64_t *changed, uint64_t first,
		       struct bh_err *err);

/* For a shared mapping of a whole file, finds the pages that are not holes. */
int pages_find_present(int file_fd, struct page_area area, uint64_t *changed, uint64_t first,
		       struct bh_err *err);

/*
 * Finds the private pages too, and besides them all that are mapped. Linux maps a file's page
 * together with its neighbours, so those are more than were really used.
 */
int pages_find_used(int pagemap_fd, struct page_area area, uint64_t *changed, uint64_t *used,
		    struct bh_err *err);

/* Fills an empty map with the old one, except that changed pages are unsaved or zeroes. */
void pages_survey(const struct page_areas *ram, const struct page_map *old, const uint64_t *changed,
		  struct page_map *out);

/* Writes the pages of the map's last layer to a stream. */
int pages_send(const struct page_areas *ram, const struct page_map *map, int fd,
	       struct bh_err *err);

/* Copies the layers into RAM that holds only zeroes. */
int pages_copy(const struct page_areas *ram, const struct page_map *map, const int *layer_fds,
	       struct bh_err *err);

/*
 * Maps the layers over RAM, copy-on-write, except for those whose descriptor is -1. With clear,
 * pages of zeroes get a fresh mapping too. After a failure the RAM may have a hole.
 */
int pages_map(const struct page_areas *ram, const struct page_map *map, const int *layer_fds,
	      bool clear, struct bh_err *err);
