#include "base/iov.h"

/* Takes up to size bytes from the first iovec of a span that is not empty. */
static struct iovec take_piece(struct iov_span *span, size_t size)
{
	struct iovec *first = span->iov;
	struct iovec piece = { first->iov_base, bh_min(size, first->iov_len) };

	first->iov_base = (uint8_t *)first->iov_base + piece.iov_len;
	first->iov_len -= piece.iov_len;
	span->size -= piece.iov_len;
	if (first->iov_len == 0) {
		span->iov++;
		span->count--;
	}
	return piece;
}

size_t iov_read(struct iov_span *span, void *out, size_t size)
{
	size_t done = 0;

	while (done < size && span->count > 0) {
		struct iovec piece = take_piece(span, size - done);

		memcpy((uint8_t *)out + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	return done;
}

size_t iov_write(struct iov_span *span, const void *data, size_t size)
{
	size_t done = 0;

	while (done < size && span->count > 0) {
		struct iovec piece = take_piece(span, size - done);

		memcpy(piece.iov_base, (const uint8_t *)data + done, piece.iov_len);
		done += piece.iov_len;
	}
	return done;
}

size_t iov_zero(struct iov_span *span, size_t size)
{
	size_t done = 0;

	while (done < size && span->count > 0) {
		struct iovec piece = take_piece(span, size - done);

		memset(piece.iov_base, 0, piece.iov_len);
		done += piece.iov_len;
	}
	return done;
}

size_t iov_skip(struct iov_span *span, size_t size)
{
	size_t done = 0;

	while (done < size && span->count > 0)
		done += take_piece(span, size - done).iov_len;
	return done;
}

void iov_truncate(struct iov_span *span, size_t size)
{
	size_t count = 0;

	if (size >= span->size)
		return;
	span->size = size;
	for (; size > 0; count++) {
		span->iov[count].iov_len = bh_min(span->iov[count].iov_len, size);
		size -= span->iov[count].iov_len;
	}
	span->count = count;
}
