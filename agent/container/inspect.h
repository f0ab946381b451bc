/* Figures about a container, and its processes. Replies are freed with bh_message_free. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

Agent__ContainerStats *inspect_stats(int group_fd);

/* For a job: reading a command line waits for the process's memory. init_pid may be 0. */
Agent__ProcessList *inspect_processes(int group_fd, pid_t init_pid);

/* A process's pid in a namespace so many levels below the guest's, or 0. */
uint32_t inspect_inner_pid(pid_t pid, int depth);
