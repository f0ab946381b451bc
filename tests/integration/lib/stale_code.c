/* Runs code that comes from a file, again and again in the same memory, and counts stale runs. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 100
#define SIZE ((size_t)PAGES * PAGE)
#define ROUNDS 8

/* Each page gets a function that returns the number of the round. */
static void write_code(int fd, unsigned char round)
{
	static _Alignas(PAGE) unsigned char code[SIZE];

	for (size_t at = 0; at < SIZE; at += PAGE)
		memcpy(code + at, (unsigned char[]){ 0xb8, round, 0, 0, 0, 0xc3 }, 6);
	if (pwrite(fd, code, SIZE, 0) != SIZE || fsync(fd) < 0 ||
	    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) != 0)
		err(1, "write the code");
}

static char *map(int protection, int flags, int fd)
{
	char *code = mmap(NULL, SIZE, protection | PROT_READ | PROT_EXEC, flags, fd, 0);

	if (code == MAP_FAILED)
		err(1, "mmap");
	return code;
}

static int count_wrong(char *code, int round)
{
	int wrong = 0;

	for (size_t at = 0; at < SIZE; at += PAGE)
		wrong += ((int (*)(void))(code + at))() != round;
	return wrong;
}

/* The file is written directly, so that only the device ever fills its pages in the cache. */
int main(void)
{
	int direct_fd = open("/code", O_RDWR | O_CREAT | O_DIRECT, 0755);
	int cached_fd = open("/code", O_RDONLY);
	char *own = map(PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	int cached_wrong = 0, direct_wrong = 0;

	for (int round = 1; round <= ROUNDS; round++) {
		char *cached;

		write_code(direct_fd, round);
		cached = map(0, MAP_PRIVATE, cached_fd);
		cached_wrong += count_wrong(cached, round);
		munmap(cached, SIZE);
		if (pread(direct_fd, own, SIZE, 0) != SIZE)
			err(1, "read the code");
		direct_wrong += count_wrong(own, round);
	}
	printf("page cache: %d wrong\ndirect reads: %d wrong\n", cached_wrong, direct_wrong);
	return 0;
}
