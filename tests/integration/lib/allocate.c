/* allocate HOW MIB: takes that much memory as fast as it can, in one of several ways. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096
#define HUGE_PAGE (2 << 20)
#define THREADS 8

static size_t share_bytes; /* each thread's */
static const char *how;
static pthread_barrier_t all_done;

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

static char *map(size_t size, int flags)
{
	char *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);

	check(start != MAP_FAILED, "mmap");
	return start;
}

/* A read maps the page of zeroes, so it costs only a page table. */
static void fill_page_tables(void)
{
	size_t size = share_bytes / PAGE * HUGE_PAGE;
	char *start = map(size, 0);

	madvise(start, size, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < size; at += HUGE_PAGE)
		(void)*(volatile char *)(start + at);
}

static void *take_share(void *unused)
{
	if (strcmp(how, "populate") == 0) {
		map(share_bytes, MAP_POPULATE);
	} else if (strcmp(how, "tables") == 0) {
		fill_page_tables();
	} else {
		volatile char *start = map(share_bytes, 0);

		for (size_t at = 0; at < share_bytes; at += PAGE)
			start[at] = 1;
	}
	pthread_barrier_wait(&all_done);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	check(argc == 3, "usage: allocate touch|populate|tables MIB");
	how = argv[1];
	share_bytes = (strtoull(argv[2], NULL, 10) << 20) / THREADS;
	pthread_barrier_init(&all_done, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		check(pthread_create(&thread, NULL, take_share, NULL) == 0, "pthread_create");
	pthread_barrier_wait(&all_done);
	return 0;
}
