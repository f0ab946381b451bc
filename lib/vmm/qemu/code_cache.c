#include "vmm/qemu/code_cache.h"

#include <inttypes.h>
#include <linux/fuse.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/fd.h"
#include "base/iov.h"
#include "base/thread.h"

#define BATCH_MAX 64 /* so few commands and replies always fit in the socket */
#define RECHECK_MS 1000
#define PAGE_BYTES 4096

/* Returns a view with an array of its own, which the caller frees. */
static struct iovec *copy_span(const struct iovec *iov, size_t count, struct iov_span *out)
{
	*out = (struct iov_span){ bh_alloc(count + 1, sizeof(*iov)), count };
	for (size_t i = 0; i < count; i++) {
		out->iov[i] = iov[i];
		out->size += iov[i].iov_len;
	}
	return out->iov;
}

/* Says whether a read bypasses the guest's page cache. Linux names a lock owner in just those. */
static bool is_direct_read(const struct fs_buffers *buffers)
{
	struct iov_span span;
	bh_auto(bh_freep) struct iovec *array = copy_span(buffers->in, buffers->in_count, &span);
	struct {
		struct fuse_in_header header;
		struct fuse_read_in read;
	} request;

	return iov_read(&span, &request, sizeof(request)) == sizeof(request) &&
	       request.header.opcode == FUSE_READ && request.read.read_flags & FUSE_READ_LOCKOWNER;
}

static struct iovec *view_data(const struct fs_buffers *buffers, size_t size, struct iov_span *out)
{
	struct iovec *array = copy_span(buffers->out, buffers->out_count, out);

	iov_skip(out, sizeof(struct fuse_out_header));
	iov_truncate(out, size);
	return array;
}

static bool add_command(const struct guest_mem *mem, struct iovec part, struct bh_buf *commands)
{
	for (size_t i = 0; i < mem->count; i++) {
		const struct guest_mem_region *region = &mem->regions[i];
		uint64_t offset = (uintptr_t)part.iov_base - (uintptr_t)region->host;

		if (offset < region->size) {
			bh_buf_printf(commands, "memset %#" PRIx64 " %#zx 0\n",
				      region->gpa + offset, part.iov_len);
			return true;
		}
	}
	return false;
}

static bool await_replies(struct code_cache *cache)
{
	while (cache->replies_due > 0) {
		char text[BATCH_MAX * sizeof("OK")];
		ssize_t got;

		while (bh_wait_fd(cache->qtest_fd, POLLIN, RECHECK_MS) < 0)
			if (!cache->is_wanted(cache->context))
				return false;
		got = bh_read_some(cache->qtest_fd, text, sizeof(text));
		if (got <= 0)
			return false;
		for (ssize_t i = 0; i < got; i++)
			cache->replies_due -= text[i] == '\n' && cache->replies_due > 0;
	}
	return true;
}

static bool have_qemu_clear(struct code_cache *cache, const struct guest_mem *mem,
			    struct iov_span span)
{
	bh_guard(&cache->lock);

	for (size_t next = 0; await_replies(cache);) {
		bh_auto(bh_buf_free) struct bh_buf commands = { 0 };

		if (next == span.count)
			return true;
		while (next < span.count && cache->replies_due < BATCH_MAX)
			cache->replies_due += add_command(mem, span.iov[next++], &commands);
		if (bh_write_all(cache->qtest_fd, commands.data, commands.size) < 0)
			break;
	}
	return false;
}

static void rewrite(struct code_cache *cache, const struct fs_buffers *buffers, size_t size)
{
	struct iov_span from, to;
	bh_auto(bh_freep) struct iovec *from_array = view_data(buffers, size, &from);
	bh_auto(bh_freep) struct iovec *to_array = view_data(buffers, size, &to);
	bh_auto(bh_freep) uint8_t *data = bh_alloc(size, 1);

	/* Clearing and putting back is much faster than sending QEMU the data as text. */
	iov_read(&from, data, size);
	have_qemu_clear(cache, cache->mem, to);
	iov_write(&to, data, size);
}

void code_cache_invalidate(struct code_cache *cache, const struct fs_buffers *buffers,
			   size_t reply_size)
{
	if (reply_size > sizeof(struct fuse_out_header) && is_direct_read(buffers))
		rewrite(cache, buffers, reply_size - sizeof(struct fuse_out_header));
}

/* No code is run from a whole page of zeroes, which is what the guest's kernel reads into. */
static bool may_hold_code(struct iovec part)
{
	const uint8_t *bytes = part.iov_base;

	return part.iov_len < PAGE_BYTES || bytes[0] || memcmp(bytes, bytes + 1, part.iov_len - 1);
}

bool code_cache_clear(struct code_cache *cache, const struct guest_mem *mem,
		      struct iov_span buffers)
{
	bh_auto(bh_freep) struct iovec *parts = bh_alloc(buffers.count + 1, sizeof(*parts));
	struct iov_span used = { parts };

	for (size_t i = 0; i < buffers.count; i++)
		if (may_hold_code(buffers.iov[i]))
			parts[used.count++] = buffers.iov[i];
	return used.count == 0 || have_qemu_clear(cache, mem, used);
}
