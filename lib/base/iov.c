#include "base/iov.h"

/* A position in an array of iovecs, which it leaves unchanged. */
struct cursor {
	const struct iovec *iov;
	size_t count;
	size_t offset; /* from the start of iov[0], and possibly past its end */
	size_t left;   /* the most bytes still to visit */
};

/* Gives the next run of bytes, which is never empty. False at the end. */
static bool next_piece(struct cursor *at, struct iovec *piece)
{
	for (; at->count > 0 && at->offset >= at->iov->iov_len; at->iov++, at->count--)
		at->offset -= at->iov->iov_len;
	if (at->count == 0 || at->left == 0)
		return false;
	piece->iov_base = (uint8_t *)at->iov->iov_base + at->offset;
	piece->iov_len = bh_min(at->left, at->iov->iov_len - at->offset);
	at->offset += piece->iov_len;
	at->left -= piece->iov_len;
	return true;
}

size_t iov_size(const struct iovec *iov, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += iov[i].iov_len;
	return size;
}

size_t iov_slice(const struct iovec *iov, size_t count, size_t offset, size_t size,
		 struct iovec *out, size_t out_count)
{
	struct cursor at = { iov, count, offset, size };
	size_t used = 0;

	while (used < out_count && next_piece(&at, &out[used]))
		used++;
	return used;
}

size_t iov_gather(const struct iovec *iov, size_t count, size_t offset, void *out, size_t size)
{
	struct cursor at = { iov, count, offset, size };

	for (struct iovec piece; next_piece(&at, &piece);)
		out = mempcpy(out, piece.iov_base, piece.iov_len);
	return size - at.left;
}

size_t iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *data,
		   size_t size)
{
	struct cursor at = { iov, count, offset, size };
	const uint8_t *next = data;

	for (struct iovec piece; next_piece(&at, &piece); next += piece.iov_len)
		memcpy(piece.iov_base, next, piece.iov_len);
	return size - at.left;
}

size_t iov_skip(struct iov_span *span, size_t size)
{
	size_t done = 0;

	while (done < size && span->count > 0) {
		struct iovec *first = span->iov;
		size_t part = bh_min(size - done, first->iov_len);

		first->iov_base = (uint8_t *)first->iov_base + part;
		first->iov_len -= part;
		done += part;
		if (first->iov_len == 0) {
			span->iov++;
			span->count--;
		}
	}
	span->size -= done;
	return done;
}

size_t iov_read(struct iov_span *span, void *out, size_t size)
{
	return iov_skip(span, iov_gather(span->iov, span->count, 0, out, size));
}

size_t iov_write(struct iov_span *span, const void *data, size_t size)
{
	return iov_skip(span, iov_scatter(span->iov, span->count, 0, data, size));
}

size_t iov_zero(struct iov_span *span, size_t size)
{
	struct cursor at = { span->iov, span->count, 0, size };

	for (struct iovec piece; next_piece(&at, &piece);)
		memset(piece.iov_base, 0, piece.iov_len);
	return iov_skip(span, size);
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
