/*
 * The terminal that we were started from. A stand-in reads its stdin whether or not the program
 * does, and is in a session of its own, beyond the shell's job control. So it never gets to read
 * this terminal. We read it instead, only while we are its foreground job, and pass the bytes on.
 */
#pragma once

#include <poll.h>
#include <termios.h>

#include "base/buffer.h"
#include "base/err.h"
#include "oci/oci.pb-c.h"

struct terminal {
	int fd;	      /* our stdin's terminal, opened anew so that it need not block */
	int relay_fd; /* leads to the stand-in's stdin */
	int pipe_fd; /* if that is a pipe: its other end, so that no write of ours raises SIGPIPE */
	struct bh_buf typed;
	bool in_pipeline;   /* our output goes to another program, which may use the terminal too */
	bool raw_wanted;    /* the process has a terminal of its own */
	bool bare_newlines; /* which adds no carriage returns, as our stdout is no terminal */
	bool raw;
	struct termios cooked;
};
#define TERMINAL_NONE ((struct terminal){ .fd = -1, .relay_fd = -1, .pipe_fd = -1 })

/* Whether we have a controlling terminal, on stdin or not. */
bool terminal_exists(void);

/* Returns the slave of a new pseudo-terminal. It is raw, since the guest's edits the lines. */
int terminal_open_pty(const Oci__ConsoleSize *size, int *master_fd, struct bh_err *err);

/*
 * Returns the stand-in's stdin. It is a copy of ours, unless that is our controlling terminal, or
 * is any terminal and we detach.
 */
int terminal_open_input(struct terminal *terminal, const Oci__Process *process, bool detach,
			struct bh_err *err);

/* Makes it raw, if the process has a terminal and we are in the foreground. */
void terminal_take(struct terminal *terminal);

/* Restores its modes. */
void terminal_release(struct terminal *terminal);

/* Gives its size to the process's terminal. False if the stand-in has to ask for that itself. */
bool terminal_copy_size(const struct terminal *terminal);

#define TERMINAL_POLL_COUNT 2

/* Says what to poll for, and returns the timeout. */
int terminal_prepare_poll(struct terminal *terminal, struct pollfd out[static TERMINAL_POLL_COUNT]);

/* Acts on what poll has found. */
void terminal_relay(struct terminal *terminal,
		    const struct pollfd polled[static TERMINAL_POLL_COUNT]);

void terminal_close(struct terminal *terminal);
