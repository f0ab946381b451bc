/* I/O on descriptors. These mirror system calls: they return -errno, and retry after a signal. */
#pragma once

#include <sys/types.h>

#include "base/macro.h"

#define BH_FDS_MAX 16

/* Descriptors that travel with a message. Starts as { 0 }. */
struct bh_fds {
	size_t count;
	int fd[BH_FDS_MAX];
};

/* Closes the descriptors that were not taken. Suits bh_auto. */
void bh_fds_close(struct bh_fds *fds);

/* Waits for poll events. Returns those that came, or -ETIMEDOUT. */
int bh_wait_fd(int fd, short events, int timeout_ms);

/* Writes everything, and waits for room even if fd is non-blocking. */
int bh_write_all(int fd, const void *data, size_t size);

/* Reads at least one byte, waiting even if fd is non-blocking. 0 is the end of the file. */
ssize_t bh_read_some(int fd, void *out, size_t size);

/* Reads size bytes, or fewer at the end of the file. */
ssize_t bh_read_full(int fd, void *out, size_t size);

/* Calls sendmsg once, without SIGPIPE. fds may be NULL, and stay the caller's. */
ssize_t bh_send(int socket_fd, const void *data, size_t size, const struct bh_fds *fds, int flags);

/*
 * Calls recvmsg once. Descriptors that arrive are added to fds, close-on-exec; with NULL they are
 * dropped.
 */
ssize_t bh_receive(int socket_fd, void *out, size_t size, struct bh_fds *fds, int flags);

int bh_set_nonblocking(int fd, bool nonblocking);

/* Closes every descriptor from 3 up but those listed. Negative entries are ignored. */
void bh_close_others(const int *keep, size_t count);
