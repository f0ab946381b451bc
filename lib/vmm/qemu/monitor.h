/*
 * A client of QMP, QEMU's monitor. QEMU may be compromised, so its lines are searched and never
 * parsed. While a call waits it runs the event loop, since QEMU needs the devices to answer: make
 * none from a callback. If QEMU goes, a call waits for good, and the supervisor ends us.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

struct monitor {
	struct bh_loop *loop;
	struct bh_watch socket;
	struct bh_buf input;

	unsigned replies_due;
	struct bh_err refusal;
	/* For monitor_await_event: set them before the command that leads to it. */
	const char *awaited;
	const char *feared;
};

/* Takes fd. */
int monitor_open(struct monitor *monitor, struct bh_loop *loop, int fd, struct bh_err *err);

/* Runs a command, whose arguments are a JSON object. fd, unless it is -1, goes with it. */
int monitor_call(struct monitor *monitor, const char *command, const char *arguments, int fd,
		 struct bh_err *err);

/* Waits for an event that holds the awaited text. It fails on one that holds the feared text. */
int monitor_await_event(struct monitor *monitor, struct bh_err *err);
