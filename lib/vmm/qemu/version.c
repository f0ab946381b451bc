#include "vmm/qemu/version.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"

#define BANNER "QEMU emulator version "

/* It looks for the text that --version prints. Running the program would delay every start. */
unsigned qemu_major_version(const char *program)
{
	bh_auto(bh_closep) int fd = open(program, O_RDONLY | O_CLOEXEC);
	const char *image, *end, *at;
	unsigned major = 0;
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		return 0;
	image = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (image == MAP_FAILED)
		return 0;
	end = image + file.st_size;
	at = memmem(image, file.st_size, BANNER, strlen(BANNER));
	for (at = at ? at + strlen(BANNER) : end; at < end && isdigit((uint8_t)*at); at++)
		major = 10 * major + *at - '0';
	munmap((void *)image, file.st_size);
	return major;
}
