/* Starting the program of a START request. */
#pragma once

#include "agent/envd/request.h"

/* Our ends do not block. Each is -1 if the program has no such stream. */
struct launched {
	pid_t pid; /* it leads a session */
	int pidfd;
	int input_fd;
	int output_fds[2]; /* stdout and stderr, or a terminal's master */
};
#define LAUNCHED_NONE ((struct launched){ 0, -1, -1, { -1, -1 } })

/* On failure too, the caller closes *out. */
int envd_launch(const struct request *request, struct launched *out, struct bh_err *err);
void launched_close(struct launched *launched);
