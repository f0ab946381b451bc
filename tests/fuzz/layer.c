/*
 * The input is a layer's header and the start of its map, as a compromised VM might leave them. The
 * checksums are mostly put right. What opens must read the same after a merge.
 */

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file.h"
#include "disk/stack.h"
#include "fuzz.h"

#define SECTORS 9
#define SAMPLE_BYTES (64 * BH_KIB)

static char folder[] = "/dev/shm/layer-XXXXXX";
static int folder_fd;

static void remove_folder(void)
{
	struct bh_err ignored;

	bh_remove_tree(AT_FDCWD, folder, &ignored);
}

static int new_file(const char *name)
{
	return openat(folder_fd, name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	folder_fd = open(mkdtemp(folder) ?: "", O_PATH | O_CLOEXEC);
	if (folder_fd < 0 || close(new_file("base")) < 0)
		abort();
	return atexit(remove_folder);
}

static void write_layer(const uint8_t *data, size_t size)
{
	bh_auto(bh_closep) int fd = new_file("layer");
	uint64_t sectors[SECTORS][64] = { 0 };

	memcpy(sectors, data, bh_min(size, sizeof(sectors)));
	for (uint64_t i = 0; i < SECTORS; i++)
		sectors[i][63] ^= htole64(bh_checksum(sectors[i], 504) ^ (i ? i - 1 : 0));
	if (ftruncate(fd, 64 * BH_GIB) < 0 || pwrite(fd, sectors, 512, 0) < 0 ||
	    pwrite(fd, sectors[1], sizeof(sectors) - 512, 4096) < 0 ||
	    pwrite(fd, data, size, 16384) < 0)
		abort();
}

static int sample(char *name, uint8_t *out)
{
	struct disk_stack stack = { folder_fd, (char *[]){ "base", name }, 2 };
	bh_auto(disk_freep) struct disk *disk = NULL;
	struct bh_fds files;
	struct bh_err err;
	size_t size;

	if (disk_stack_open_files(&stack, &files, &err) < 0 || disk_open(&files, &disk, &err) < 0)
		return -1;
	size = bh_min(SAMPLE_BYTES, disk_size(disk));
	return disk_read(disk, 0, &(struct iov_span){ &(struct iovec){ out, size }, 1, size },
			 &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct disk_stack stack = { folder_fd, (char *[]){ "base", "layer" }, 2 };
	bh_auto(bh_freep) uint8_t *samples = bh_alloc(2, SAMPLE_BYTES);
	bh_auto(bh_closep) int merged_fd = new_file("merged");
	struct bh_err err;
	int sampled, merged;

	write_layer(data, size);
	sampled = sample("layer", samples);
	merged = disk_stack_merge(&stack, (struct disk_run){ 1, 1 }, merged_fd, &err);
	if (disk_stack_check(&stack, &err) == 0 &&
	    (sampled < 0 || merged < 0 || sample("merged", samples + SAMPLE_BYTES) < 0 ||
	     memcmp(samples, samples + SAMPLE_BYTES, SAMPLE_BYTES) != 0))
		abort();
	return 0;
}
