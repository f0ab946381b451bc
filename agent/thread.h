/* Looks into a container's thread that is waiting in a system call. */
#pragma once

#include <sys/types.h>

#include "base/macro.h"

struct thread_call {
	long number;
	uint64_t arguments[3];
};

/* Reads which call it is in. Returns false if it is in none, or has gone. */
bool thread_read_call(pid_t thread, struct thread_call *out);

bool thread_read_memory(pid_t thread, uint64_t address, void *out, size_t size);

/* Returns a copy of one of its descriptors, or -1. */
int thread_copy_fd(pid_t thread, int fd);

/* Returns a pidfd of the thread's process, or -1. */
int thread_open_process(pid_t thread);
