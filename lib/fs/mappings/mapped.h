/*
 * The pages that a guest may be changing through a shared mapping. The guest's kernel does not say
 * what it maps, but it maps for writing only a file that is open for reading and writing, and only
 * pages that passed through the server. So while a file is open that way, the server remembers how
 * each page looked when it passed: by a checksum, and the latest pages by a copy too.
 */
#pragma once

#include "fs/nodes/node.h"

#define FS_PAGE_SIZE 4096
/* Pages are remembered in chunks of this size. No call below may span two. */
#define FS_CHUNK_SIZE (16 * FS_PAGE_SIZE)

/* How much of a range lies in its first chunk. */
static inline size_t fs_chunk_part(uint64_t offset, size_t size)
{
	return bh_min(size, FS_CHUNK_SIZE - offset % FS_CHUNK_SIZE);
}

/*
 * Locked. These count the handles that can read and write. The first returns true for the first
 * such handle, and the guest must then drop the pages that it has.
 */
bool fs_mapped_open(struct fs_server *server, struct fs_node *node);
void fs_mapped_close(struct fs_server *server, struct fs_node *node);

/* Records that the guest's cache has this data now. Part of a page only changes a known page. */
void fs_mapped_update(struct fs_server *server, struct fs_node *node, uint64_t offset,
		      const uint8_t *data, size_t size);

/* Records that the guest drops the pages of a range of any length, and zeroes its edges. */
void fs_mapped_erase(struct fs_server *server, struct fs_node *node, uint64_t start, uint64_t end);

/*
 * Gives a page as it was before the guest's stores, or as the host has it now if nothing is known.
 * False if the host may have changed the page and there is no copy.
 */
bool fs_mapped_original(struct fs_server *server, struct fs_node *node, uint64_t offset,
			const uint8_t host[static FS_PAGE_SIZE], uint8_t out[static FS_PAGE_SIZE]);

/* Locked. Whether a page is remembered by its checksum alone. */
bool fs_mapped_lacks_copy(const struct fs_node *node, uint64_t offset);

/* Takes the host's page as the copy, if it has the checksum that is remembered. */
void fs_mapped_offer_copy(struct fs_server *server, struct fs_node *node, uint64_t offset,
			  const uint8_t host[static FS_PAGE_SIZE]);

/* Locked. Whether the guest has pages that there was no room to remember. */
bool fs_mapped_has_overflowed(const struct fs_node *node);

/* Locked. Records that another side has changed the file, which may have been in such a page. */
void fs_mapped_note_external_write(struct fs_node *node);

/*
 * Locked. The first offset from a given one at which the guest may have stores that the host lacks,
 * or with dirty false, at which it has none. UINT64_MAX if there is no such offset.
 */
uint64_t fs_mapped_seek(const struct fs_node *node, uint64_t offset, bool dirty);

/* Locked. */
static inline bool fs_mapped_may_be_dirty(const struct fs_node *node)
{
	return fs_mapped_seek(node, 0, true) != UINT64_MAX;
}
