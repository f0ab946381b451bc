/*
 * A guest's RAM as a sparse file, and the list of that file's extents. A clone maps only the
 * extents: a write to a hole through the file is slow, and on tmpfs it grows the file for good.
 */
#pragma once

#include "base/buffer.h"
#include "vmm/snapshot/page_map.h"

/*
 * Writes RAM to an empty file at the same offsets, and appends the list. size is whole 2 MiB, and
 * fd is open for reading too: RAM keeps its contents, but ends up mapped from the file.
 * RAM is private and anonymous, and with the process's pagemap what was never touched is not read.
 */
int extents_save(uint8_t *ram, uint64_t size, int pagemap_fd, int fd, struct bh_buf *list,
		 struct bh_err *err);

/* Lays the extents over untouched anonymous RAM: mapped copy-on-write if share, else copied. */
int extents_restore(uint8_t *ram, uint64_t size, int fd, bool share, struct bh_reader *list,
		    struct bh_err *err);

/* Fills an empty map from a list that has been restored, so that its extents count as unsaved. */
void extents_mark_unsaved(struct bh_reader *list, struct page_map *map);

/* Returns a read-only mapping of what extents_restore has accepted, or NULL. */
uint8_t *extents_map_again(uint64_t size, int fd, struct bh_reader list);
