#include "base/file_io.h"

#include <limits.h>

int bh_read_at(int fd, void *out, size_t size, uint64_t offset, struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, (uint8_t *)out + done, size - done, (off_t)(offset + done)));

		if (count < 0)
			return bh_fail(err, errno, "read");
		if (count == 0)
			return bh_refuse(err, ENODATA, "the file is truncated");
		done += count;
	}
	return 0;
}

int bh_write_at(int fd, const void *data, size_t size, uint64_t offset, struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(pwrite(fd, (const uint8_t *)data + done,
							  size - done, (off_t)(offset + done)));

		if (count < 0)
			return bh_fail(err, errno, "write");
		done += count;
	}
	return 0;
}

/* Makes one call for at most size bytes. The last iovec that it needs is cut short meanwhile. */
static ssize_t transfer(int fd, struct iov_span *span, size_t size, uint64_t offset, bool writing)
{
	struct iovec *last = span->iov;
	size_t last_size;
	ssize_t moved;

	for (; size > last->iov_len && last - span->iov < IOV_MAX - 1; last++)
		size -= last->iov_len;
	last_size = last->iov_len;
	last->iov_len = bh_min(last_size, size);
	moved = TEMP_FAILURE_RETRY((writing ? pwritev : preadv)(
		fd, span->iov, (int)(last - span->iov) + 1, (off_t)offset));
	last->iov_len = last_size;
	if (moved > 0)
		iov_skip(span, moved);
	return moved;
}

int bh_read_span_at(int fd, struct iov_span *out, size_t size, uint64_t offset, struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = transfer(fd, out, size - done, offset + done, false);

		if (count < 0)
			return bh_fail(err, errno, "read");
		if (count == 0)
			return bh_refuse(err, ENODATA, "the file is truncated");
		done += count;
	}
	return 0;
}

int bh_write_span_at(int fd, struct iov_span *data, size_t size, uint64_t offset,
		     struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = transfer(fd, data, size - done, offset + done, true);

		if (count < 0)
			return bh_fail(err, errno, "write");
		done += count;
	}
	return 0;
}
