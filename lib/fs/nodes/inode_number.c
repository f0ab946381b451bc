#include "fs/nodes/inode_number.h"

#include <uthash.h>

#include "base/alloc.h"

#define RANGES_MAX 65536
#define FOREIGN_BIT (UINT64_C(1) << 62)

/* A range stands for 2^32 inode numbers of one device. */
struct fs_inode_range {
	uint64_t key;
	uint64_t number;
	UT_hash_handle hh;
};

static uint64_t foreign_number(struct fs_inode_numbers *numbers, uint32_t device, uint64_t ino)
{
	uint64_t key = (uint64_t)device << 32 | ino >> 32;
	unsigned count = HASH_COUNT(numbers->ranges);
	struct fs_inode_range *range;

	HASH_FIND(hh, numbers->ranges, &key, sizeof(key), range);
	/* Only a file system that picks its numbers at random gets this far. */
	if (!range && count == RANGES_MAX)
		return (uint64_t)(fs_hash(0, &key, sizeof(key)) | RANGES_MAX) << 32 | (uint32_t)ino;
	if (!range) {
		range = bh_new(struct fs_inode_range);
		range->key = key;
		range->number = count;
		HASH_ADD(hh, numbers->ranges, key, sizeof(key), range);
	}
	return range->number << 32 | (uint32_t)ino;
}

uint64_t fs_inode_number(struct fs_inode_numbers *numbers, const struct fs_mount *mount,
			 uint32_t device, uint64_t ino)
{
	return device == mount->device ? ino : FOREIGN_BIT | foreign_number(numbers, device, ino);
}

void fs_inode_numbers_destroy(struct fs_inode_numbers *numbers)
{
	struct fs_inode_range *range = numbers->ranges;

	HASH_CLEAR(hh, numbers->ranges);
	for (struct fs_inode_range *next; range; range = next) {
		next = range->hh.next;
		free(range);
	}
}
