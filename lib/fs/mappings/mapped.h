/*
 * The pages that a guest may be changing through a shared mapping. The guest's kernel does not say
 * what it maps, but it maps for writing only a file that is open for reading and writing, and only
 * pages that passed through the server. So while a file is open that way, the server remembers how
 * each page looked when it passed: by a checksum, and the latest pages by a copy too.
 */
#pragma once

#include "fs/core/core.h"
#include "fs/nodes/types.h"

#define FS_PAGE_SIZE 4096
/* Pages are remembered in chunks of this size. No call below may span two. */
#define FS_CHUNK_SIZE (16 * FS_PAGE_SIZE)

/* The server's lock guards it, and each node's mapped. It empties as handles are closed. */
struct fs_mappings {
	struct fs_core *core;
	unsigned mappable; /* counts the handles that can read and write */
	size_t chunk_count, copy_count;
	struct fs_chunk *copies; /* the chunks that have a copy, the least recently used first */
};

void fs_mappings_init(struct fs_mappings *mappings, struct fs_core *core);

/* Returns how much of a range lies in its first chunk. */
static inline size_t fs_chunk_part(uint64_t offset, size_t size)
{
	return bh_min(size, FS_CHUNK_SIZE - offset % FS_CHUNK_SIZE);
}

/*
 * Locked. These two count a file's handles that can read and write. The first returns true for the
 * first such handle, and the guest must then drop the pages that it has.
 */
bool fs_mapped_open(struct fs_mappings *mappings, struct fs_node *node);
void fs_mapped_close(struct fs_mappings *mappings, struct fs_node *node);

/* Records that the guest's cache has this data now. Part of a page only changes a known page. */
void fs_mapped_update(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
		      const uint8_t *data, size_t size);

/* Records that the guest drops the pages of a range of any length, and zeroes its edges. */
void fs_mapped_erase(struct fs_mappings *mappings, struct fs_node *node, uint64_t start,
		     uint64_t end);

/*
 * Gives a page as it was before the guest's stores, or as the host has it now if nothing is known.
 * Returns false if the host may have changed the page and there is no copy.
 */
bool fs_mapped_original(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
			const uint8_t host[static FS_PAGE_SIZE], uint8_t out[static FS_PAGE_SIZE]);

/* Takes the host's page as the copy, if it has the checksum that is remembered. */
void fs_mapped_offer_copy(struct fs_mappings *mappings, struct fs_node *node, uint64_t offset,
			  const uint8_t host[static FS_PAGE_SIZE]);

/* The rest are Locked. */

/* Tells whether a page is remembered by its checksum alone. */
bool fs_mapped_lacks_copy(const struct fs_node *node, uint64_t offset);

/* Tells whether the guest has pages of a file that there was no room to remember. */
bool fs_mapped_has_overflowed(const struct fs_node *node);

/* Records that another side has written to the file, perhaps to such a page. */
void fs_mapped_note_external_write(struct fs_node *node);

/*
 * Returns the first offset from a given one at which the guest may have stores that the host lacks,
 * or with dirty false, at which it has none. Returns UINT64_MAX if there is no such offset.
 */
uint64_t fs_mapped_seek(const struct fs_node *node, uint64_t offset, bool dirty);

static inline bool fs_mapped_may_be_dirty(const struct fs_node *node)
{
	return fs_mapped_seek(node, 0, true) != UINT64_MAX;
}
