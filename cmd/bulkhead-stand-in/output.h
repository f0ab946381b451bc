/* A stand-in's output streams. Each has a thread that copies it from the guest to a file. */
#pragma once

#include <stdatomic.h>

#include "base/err.h"

#define STANDIN_COPY_SIZE (64 * BH_KIB)

/* Starts as { 0 }, which is a stream that has ended. */
struct output {
	int socket_fd, file_fd;
	bool terminal;
	atomic_bool open;
	atomic_int write_error;
	_Atomic uint64_t written;
	_Atomic uint64_t hand_over_at;
};

/* Call it once, before the jail. */
int outputs_init(struct bh_err *err);

/* An eventfd that becomes readable whenever a stream has ended. */
int outputs_ended_fd(void);

/* Takes the socket. The file is our stdout or stderr. */
int output_start(struct output *output, int socket_fd, int file_fd, bool terminal,
		 struct bh_err *err);

/* Has each stream sent to the supervisor, uncopied from there on, once it is past its offset. */
void outputs_hand_over(struct output *outputs, const uint64_t *offsets, size_t count);

/* Takes a stream that another stand-in has handed over, and its file. */
void output_adopt(int socket_fd, int file_fd);

/* The number of adopted streams that are open. */
size_t outputs_adopted(void);

/* The bytes that all streams together have written. */
uint64_t outputs_written(void);
