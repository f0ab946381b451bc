/* Bytes scattered over iovecs. */
#pragma once

#include <sys/uio.h>

#include "base/macro.h"

/* Returns the number of bytes in all. */
size_t iov_size(const struct iovec *iov, size_t count);

/* Describes up to size bytes from offset on, in at most out_count iovecs. Returns how many. */
size_t iov_slice(const struct iovec *iov, size_t count, size_t offset, size_t size,
		 struct iovec *out, size_t out_count);

/* Each of these copies up to size bytes, from offset on, and returns how many there were. */
size_t iov_gather(const struct iovec *iov, size_t count, size_t offset, void *out, size_t size);
size_t iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *data,
		   size_t size);

/* A view of an array of iovecs. Reading, writing, skipping and truncating all edit the array. */
struct iov_span {
	struct iovec *iov;
	size_t count;
	size_t size; /* bytes in all */
};

/* Each of these consumes up to size bytes from the front, and returns how many there were. */
size_t iov_read(struct iov_span *span, void *out, size_t size);
size_t iov_write(struct iov_span *span, const void *data, size_t size);
size_t iov_zero(struct iov_span *span, size_t size);
size_t iov_skip(struct iov_span *span, size_t size);

/* Keeps at most the first size bytes. */
void iov_truncate(struct iov_span *span, size_t size);
