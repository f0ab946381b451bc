/* A small disk in a folder of its own, with a copy in memory of what it should read as. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "disk/stack.h"
#include "unit.h"

#define BASE_BYTES BH_MIB
#define DISK_BYTES (2 * BH_MIB)

static _Thread_local struct bh_err err;

struct folder {
	char path[32];
	struct disk_stack stack;
	unsigned files_made;
	uint8_t expected[DISK_BYTES];
};

static inline int folder_new_file(struct folder *folder, char **name)
{
	*name = bh_format("layer%u", folder->files_made++);
	return openat(folder->stack.dir_fd, *name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static inline void folder_add_top(struct folder *folder, uint64_t size_bytes)
{
	struct disk_stack *stack = &folder->stack;
	bh_auto(bh_closep) int fd = folder_new_file(folder, &stack->names[stack->count]);

	assert_works(disk_stack_new_top(stack, fd, size_bytes, &err));
	stack->count++;
}

static inline int folder_set_up(void **state)
{
	struct folder *folder = *state = bh_new(struct folder);
	bh_auto(bh_closep) int fd = -1;

	strcpy(folder->path, "/tmp/disk-XXXXXX");
	folder->stack = (struct disk_stack){ open(mkdtemp(folder->path) ?: "", O_PATH | O_CLOEXEC),
					     bh_alloc(DISK_LAYERS_MAX + 1, sizeof(char *)), 1 };
	for (size_t i = 0; i < BASE_BYTES; i++)
		folder->expected[i] = i % 251 + 1;
	fd = folder_new_file(folder, &folder->stack.names[0]);
	if (bh_write_all(fd, folder->expected, BASE_BYTES) < 0)
		return -1;
	folder_add_top(folder, DISK_BYTES);
	return 0;
}

static inline int folder_tear_down(void **state)
{
	bh_auto(bh_freep) struct folder *folder = *state;

	while (folder->stack.count > 0)
		free(folder->stack.names[--folder->stack.count]);
	free(folder->stack.names);
	close(folder->stack.dir_fd);
	return bh_remove_tree(AT_FDCWD, folder->path, &err);
}

#define folder_test(test) cmocka_unit_test_setup_teardown(test, folder_set_up, folder_tear_down)

static inline int folder_open_layer(const struct folder *folder, size_t level)
{
	return openat(folder->stack.dir_fd, folder->stack.names[level], O_RDWR | O_CLOEXEC);
}

/* Only the top is writable. */
static inline struct bh_fds folder_files(const struct folder *folder)
{
	struct bh_fds files;

	assert_works(disk_stack_open_files(&folder->stack, &files, &err));
	close(files.fd[files.count - 1]);
	files.fd[files.count - 1] = folder_open_layer(folder, files.count - 1);
	return files;
}

static inline struct disk *folder_open(const struct folder *folder)
{
	struct bh_fds files = folder_files(folder);
	struct disk *disk = NULL;

	assert_works(disk_open(&files, &disk, &err));
	return disk;
}

#define SPAN_OF(data, size) (&(struct iov_span){ &(struct iovec){ data, size }, 1, size })

static inline void folder_check(const struct folder *folder, struct disk *disk)
{
	bh_auto(bh_freep) uint8_t *found = memset(bh_alloc(1, DISK_BYTES), 0xee, DISK_BYTES);
	struct iovec parts[] = { { found, 5000 }, { found + 5000, DISK_BYTES - 5000 } };

	assert_works(disk_read(disk, 0, &(struct iov_span){ parts, 2, DISK_BYTES }, &err));
	assert_int_equal(memcmp(found, folder->expected, DISK_BYTES), 0);
}

static inline uint64_t folder_layer_bytes(const struct folder *folder, size_t level)
{
	struct stat file;

	assert_int_equal(fstatat(folder->stack.dir_fd, folder->stack.names[level], &file, 0), 0);
	return file.st_blocks * 512;
}
