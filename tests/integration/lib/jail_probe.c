/* Stands in for QEMU: prints what it can see and do in QEMU's jail, then makes a forbidden call. */
#include <asm/termbits.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static void print_visible(void)
{
	static const char *const paths[] = { "/etc/passwd", "/proc",	"/home",
					     "/root",	    "/run",	"/var",
					     "/bin",	    "/dev/kvm", "/fd/../status" };

	printf("sees:");
	for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++)
		if (access(paths[i], F_OK) == 0)
			printf(" %s", paths[i]);
	puts(".");
}

static void print_descriptors(void)
{
	int files = 0, sockets = 0, others = 0;
	struct stat file;

	for (int fd = 0; fd < 1024; fd++) {
		if (fstat(fd, &file) < 0 || S_ISFIFO(file.st_mode))
			continue;
		files += S_ISREG(file.st_mode);
		sockets += S_ISSOCK(file.st_mode);
		others += !S_ISREG(file.st_mode) && !S_ISSOCK(file.st_mode);
	}
	printf("holds: %d files, %d sockets, %d others.\n", files, sockets, others);
}

int main(void)
{
	int bounding = 0;

	for (int capability = 0; capability < 64; capability++)
		bounding += prctl(PR_CAPBSET_READ, capability) == 1;
	print_visible();
	print_descriptors();
	printf("pid %d, root %d, bounding %d, no_new_privs %d.\n", getpid(), getuid() == 0,
	       bounding, prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
	printf("writes: %d.\n", open("/new", O_CREAT | O_WRONLY, 0600) >= 0 || errno != EROFS);
	printf("terminal: %d.\n", ioctl(STDOUT_FILENO, TCGETS2, &(struct termios2){ 0 }) == 0);
	fflush(stdout);
	return socket(AF_INET, SOCK_STREAM, 0) < 0;
}
