/*
 * A stand-in: the host process that callers take for a container's process. It copies stdio,
 * passes signals on, and exits with the guest process's status. Callers enter its namespaces, so
 * those hold nothing of the host's.
 *
 * Whoever must be its parent spawns it, and hands the link to the supervisor.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/fd.h"
#include "oci/oci.pb-c.h"

/* A program that spawns stand-ins runs standin_main when this is its argv[0]. */
#define STANDIN_NAME "bulkhead-stand-in"

/* The status of a process whose sandbox failed under it. */
#define STANDIN_FAILURE_STATUS 255

struct standin {
	pid_t pid;
	int pidfd;
	int link_fd;
	bool joined_output;	/* its stdout and stderr are one file, so one stream serves both */
	bool parent_has_master; /* of the terminal on its stdin, and so hears of STANDIN_MARK_STOP
				 */
};
#define STANDIN_NONE ((struct standin){ .pidfd = -1, .link_fd = -1 })

/*
 * stdio stays the caller's. A stand-in makes a terminal there its controlling one if that is free.
 * process is only for what ps shows.
 */
int standin_spawn(const int stdio[static 3], const Oci__Process *process, struct standin *out,
		  struct bh_err *err);

/* Closes the descriptors. Suits bh_auto. */
void standin_close(struct standin *standin);

/* For its parent, after a failure: kills it and reaps it. */
void standin_abandon(struct standin *standin);

int standin_main(void);

/*
 * The link is a SOCK_SEQPACKET socket. A newer release's stand-in may face an older supervisor, so
 * these numbers never change. Another container may get at a stand-in, so it is not trusted.
 */
enum standin_message_type {
	/* To the stand-in. */
	STANDIN_ATTACH = 1, /* value: enum standin_flags; with descriptors, as below */
	STANDIN_EXIT = 2,   /* value: the status; text: a failure to report, if any */
	STANDIN_HURRY = 3,  /* the process was sent SIGKILL: wait neither for it nor for a reader */
	STANDIN_MARK = 7,   /* value: enum standin_mark; text: the offsets in stdout and stderr */
	STANDIN_ADOPT = 8,  /* with the descriptors of another stand-in's STANDIN_HAND_OVER */
	STANDIN_NOTICE = 11, /* text: a warning for its stderr */

	/* From it. */
	STANDIN_READY = 4,     /* value: 0, or an errno with text */
	STANDIN_SIGNAL = 5,    /* value: its number */
	STANDIN_RESIZE = 6,    /* value: rows << 16 | columns */
	STANDIN_HAND_OVER = 9, /* with an output stream, and the file to which it is copied */
	STANDIN_FLUSHED = 10,  /* value: 0, or ETIMEDOUT if the reader stopped reading */
};

enum standin_flags {
	STANDIN_JOINED_OUTPUT = 1 << 0, /* without it, a missing stderr means a terminal */
};

/* What a stand-in does once it has written its output up to the offsets. */
enum standin_mark {
	STANDIN_MARK_EXIT,  /* hands those streams over: the rest is from background jobs */
	STANDIN_MARK_STOP,  /* writes a byte to its stdin, which has its parent suspend itself */
	STANDIN_MARK_FLUSH, /* answers with STANDIN_FLUSHED */
};

#define STANDIN_NO_OFFSET UINT64_MAX

enum standin_descriptor {
	STANDIN_FD_MOUNTS,
	STANDIN_FD_NETWORK,
	STANDIN_FD_STDIN,
	STANDIN_FD_STDOUT,
	STANDIN_FD_STDERR,
};

struct standin_message {
	uint32_t type;
	uint32_t value;
	char text[sizeof(struct bh_err)];
};

/* Never blocks. text and fds may be NULL. Returns 0 or -errno. */
int standin_send(int link_fd, enum standin_message_type type, uint32_t value, const char *text,
		 const struct bh_fds *fds);

/* False once the other end is gone. */
bool standin_receive(int link_fd, struct standin_message *out, struct bh_fds *fds);

/* Where a stand-in finds its end of the link. */
#define STANDIN_LINK_FD 3
