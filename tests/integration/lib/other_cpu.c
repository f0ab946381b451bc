/*
 * Takes QEMU's place, and has it emulate CPU, with KERNEL_ARGUMENT added for the guest. The real
 * QEMU and its firmware are under PREFIX, which the jail shows.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef PREFIX
#define PREFIX "/usr"
#define CPU "max"
#define KERNEL_ARGUMENT ""
#endif

int main(int argc, char **argv)
{
	char *arguments[argc + 3];

	memcpy(arguments, argv, argc * sizeof(char *));
	memcpy(&arguments[argc], (char *[]){ "-L", PREFIX "/share/qemu", NULL },
	       3 * sizeof(char *));
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i - 1], "-cpu") == 0)
			arguments[i] = CPU;
		if (strcmp(argv[i - 1], "-append") == 0 &&
		    asprintf(&arguments[i], "%s " KERNEL_ARGUMENT, argv[i]) < 0)
			return 1;
	}
	execve(PREFIX "/lib/qemu-system-x86_64", arguments,
	       (char *[]){ "QEMU_MODULE_DIR=/usr/lib/x86_64-linux-gnu/qemu", NULL });
	perror("run QEMU");
	return 1;
}
