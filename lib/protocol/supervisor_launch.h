/*
 * What bulkhead-supervisor is started with. Its arguments are the log's level as a number, the
 * log's format ("text" or "json"), what the log is, and for ps the sandbox's id.
 */
#pragma once

#define SUPERVISOR_PROGRAM "bulkhead-supervisor"
#define SUPERVISOR_SOCKET_NAME "supervisor.sock"

/* The log is the caller's stderr, whose reader waits for its end, or else a file. */
#define SUPERVISOR_LOG_STDERR "stderr"
#define SUPERVISOR_LOG_FILE "file"

enum supervisor_descriptor {
	SUPERVISOR_FD_LISTENER = 3,
	SUPERVISOR_FD_CALLER, /* a pidfd of the process that spawned it */
	SUPERVISOR_FD_LOG,
	SUPERVISOR_FD_COUNT,
};
