/* Figures about a container, and its processes. Replies are freed with bh_message_free. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

Agent__ContainerStats *inspect_stats(int group_fd);

/* Lists the processes. Call it in a job: reading a command line can block. init_pid may be 0. */
Agent__ProcessList *inspect_processes(int group_fd, pid_t init_pid);

/* Returns a process's pid in the namespace that is depth levels below the guest's, or 0. */
uint32_t inspect_inner_pid(pid_t pid, int depth);
