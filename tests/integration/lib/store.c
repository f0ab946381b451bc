/* store FILE: fills 8 MiB of a new file through a shared mapping, makes FILE.stored, and waits. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (8 << 20)

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0644) : -1;
	char *view = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	char marker[PATH_MAX];

	if (view == MAP_FAILED || ftruncate(fd, SIZE) < 0) {
		perror("map the file");
		return 1;
	}
	memset(view, 'x', SIZE);
	snprintf(marker, sizeof(marker), "%s.stored", argv[1]);
	return creat(marker, 0644) < 0 ? 1 : pause();
}
