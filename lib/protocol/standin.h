/*
 * What a stand-in and its supervisor say on their link, which is a SOCK_SEQPACKET socket. A newer
 * release's stand-in may face an older supervisor, so these numbers never change. Another container
 * may get at a stand-in, so it is not trusted.
 */
#pragma once

#include "base/err.h"
#include "base/fd.h"

#define STANDIN_PROGRAM "bulkhead-stand-in"

/* The status of a stand-in that has failed, or has lost its supervisor. */
#define STANDIN_FAILURE_STATUS 255

enum standin_message_type {
	/* To the stand-in. */
	STANDIN_ATTACH = 1, /* value: enum standin_flags; with descriptors, as below */
	STANDIN_EXIT = 2,   /* value: the status; text: a failure to report, if any */
	STANDIN_HURRY = 3,  /* the process was sent SIGKILL: wait neither for it nor for a reader */
	STANDIN_MARK = 7,   /* value: enum standin_mark; text: the offsets in stdout and stderr */
	STANDIN_ADOPT = 8,  /* with the descriptors of another stand-in's STANDIN_HAND_OVER */
	STANDIN_NOTICE = 11, /* text: a warning for its stderr */
	STANDIN_STAGE = 12,  /* before STANDIN_ATTACH: with the two namespaces for hooks */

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
	STANDIN_MARK_EXIT,	/* hands those streams over: the rest is from background jobs */
	STANDIN_MARK_FLUSH = 2, /* answers with STANDIN_FLUSHED */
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
