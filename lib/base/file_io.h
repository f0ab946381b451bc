/* Reads and writes at an offset in a file. Each moves exactly size bytes, or fails. */
#pragma once

#include "base/err.h"
#include "base/iov.h"

/* A read fails with ENODATA at the end of the file. */
int bh_read_at(int fd, void *out, size_t size, uint64_t offset, struct bh_err *err);
int bh_write_at(int fd, const void *data, size_t size, uint64_t offset, struct bh_err *err);

/* These consume the bytes from the front of a span, which must have that many. */
int bh_read_span_at(int fd, struct iov_span *out, size_t size, uint64_t offset, struct bh_err *err);
int bh_write_span_at(int fd, struct iov_span *data, size_t size, uint64_t offset,
		     struct bh_err *err);
