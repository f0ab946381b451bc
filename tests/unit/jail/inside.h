/* Runs checks inside a jail, where cmocka cannot report. */
#pragma once

#include <signal.h>
#include <stdio.h>

#include "base/process.h"
#include "jail/jail.h"
#include "unit.h"

#define KILLED_BY_FILTER (128 + SIGSYS)

#define check(condition)                                                                          \
	do {                                                                                      \
		static const char complaint[] = "not so: " #condition "\n";                       \
		if (!(condition))                                                                 \
			syscall(SYS_exit_group, 1 + !write(2, complaint, sizeof(complaint) - 1)); \
	} while (0)

/* Returns the status of a process that runs body in new namespaces. */
static inline int run_inside(uint64_t namespaces, void (*body)(void))
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = bh_clone(namespaces, &pidfd);

	if (pid == 0) {
		bh_reset_signals();
		body();
		syscall(SYS_exit_group, 0); /* past the sanitizers' exit handlers */
	}
	assert_true(pid > 0);
	return bh_process_reap(pidfd);
}

/* The calling thread's permitted set. */
static inline uint64_t own_capabilities(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2] = { 0 };

	check(syscall(SYS_capget, &header, data) == 0);
	return (uint64_t)data[1].permitted << 32 | data[0].permitted;
}
