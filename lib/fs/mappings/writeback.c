#include "fs/mappings/writeback.h"

#include <limits.h>
#include <stdio.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/iov.h"
#include "base/path.h"
#include "fs/nodes/handle.h"

/* One write spans this many unchanged bytes, in a page that the host has left alone. */
#define GAP_MAX 64
/* This many containers get a record of their own. Further failures count for every container. */
#define CONTAINERS_MAX 1024
#define EVERY_CONTAINER 0

/* A chunk's pages in three versions. */
struct versions {
	uint8_t guest[FS_CHUNK_SIZE], host[FS_CHUNK_SIZE], original[FS_CHUNK_SIZE];
	bool conflicting[FS_CHUNK_SIZE / FS_PAGE_SIZE]; /* the host has changed the page too */
};

struct fs_container_failures {
	uint32_t container;
	struct fs_failures failures;
};

void fs_write_backs_init(struct fs_write_backs *write_backs, struct fs_mappings *mappings,
			 struct fs_located *located)
{
	*write_backs = (struct fs_write_backs){ mappings->core, mappings, located };
}

void fs_write_backs_destroy(struct fs_write_backs *write_backs)
{
	free(write_backs->containers);
}

static int write_whole(int fd, const uint8_t *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		struct iovec rest = { (void *)(data + done), size - done };
		int result = fs_result(pwritev2(fd, &rest, 1, (off_t)(offset + done), 0));

		if (result <= 0)
			return result ?: -EIO;
		done += (size_t)result;
	}
	return 0;
}

/* Reads a range, and zeroes what lies beyond the file. Returns how many bytes the file had. */
static int read_whole(int fd, uint8_t *out, size_t size, uint64_t offset)
{
	size_t done = 0;
	int result;

	do {
		result = fs_result(preadv(fd, &(struct iovec){ out + done, size - done }, 1,
					  (off_t)(offset + done)));
		done += (size_t)bh_max(result, 0);
	} while (result > 0 && done < size);
	memset(out + done, 0, size - done);
	return result < 0 ? result : (int)done;
}

/*
 * Returns a readable descriptor if a page's copy is gone, or NULL. A request's may be write-only.
 */
static struct fs_fd *open_for_copy(struct fs_write_backs *write_backs, const struct fs_node *node,
				   uint64_t offset)
{
	fs_guard(write_backs->core);
	struct fs_handle *handle = NULL;

	if (fs_mapped_lacks_copy(node, offset))
		DL_SEARCH_SCALAR(node->handles, handle, mappable, true);
	return handle ? fs_fd_get(handle->fd) : NULL;
}

void fs_write_back_prepare_edge(struct fs_write_backs *write_backs, struct fs_request *request,
				uint64_t offset)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	uint64_t start = offset - offset % FS_PAGE_SIZE;
	uint8_t page[FS_PAGE_SIZE];

	if (offset != start && request->node->mapped)
		fd = open_for_copy(write_backs, request->node, start);
	if (fd && read_whole(fd->fd, page, sizeof(page), start) >= 0)
		fs_mapped_offer_copy(write_backs->mappings, request->node, start, page);
}

/* Returns the end of the run of changed bytes that begins at start. */
static size_t end_of_run(const struct versions *pages, size_t start, size_t size)
{
	size_t end = start + 1;

	for (size_t at = end; at < size && at - end <= GAP_MAX; at++) {
		if (pages->guest[at] != pages->original[at])
			end = at + 1;
		else if (pages->conflicting[at / FS_PAGE_SIZE])
			break;
	}
	return end;
}

static int write_changes(int fd, const struct versions *pages, size_t size, uint64_t offset)
{
	int result = 0;

	for (size_t at = 0, end; result == 0 && at < size; at = end) {
		end = at + 1;
		if (pages->guest[at] == pages->original[at])
			continue;
		end = end_of_run(pages, at, size);
		result = write_whole(fd, pages->guest + at, end - at, offset + at);
	}
	return result;
}

/* Writes back size bytes of pages->guest. Returns -ESTALE if it had to leave a page unwritten. */
static int merge_chunk(struct fs_write_backs *write_backs, struct fs_request *request, int fd,
		       struct versions *pages, size_t size, uint64_t offset)
{
	size_t span = (size + FS_PAGE_SIZE - 1) / FS_PAGE_SIZE * FS_PAGE_SIZE;
	int present = read_whole(fd, pages->host, span, offset), result;
	bool refused[bh_countof(pages->conflicting)], any_refused = false;

	if (present < 0)
		return present;
	for (size_t at = 0, page = 0; at < span; at += FS_PAGE_SIZE, page++) {
		uint8_t *host = pages->host + at, *original = pages->original + at;

		refused[page] = !fs_mapped_original(write_backs->mappings, request->node,
						    offset + at, host, original) &&
				at < (size_t)present;
		pages->conflicting[page] =
			refused[page] || memcmp(host, original, FS_PAGE_SIZE) != 0;
		if (refused[page])
			memcpy(pages->guest + at, original, FS_PAGE_SIZE);
		any_refused |= refused[page];
	}
	/* As on the host, stores beyond the end of a file that was cut short do not lengthen it. */
	result = write_changes(fd, pages, bh_min(size, (size_t)present), offset);
	if (result < 0)
		return result;
	memcpy(pages->original, pages->guest, size);
	for (size_t at = 0; at < span; at += FS_PAGE_SIZE) {
		if (!refused[at / FS_PAGE_SIZE])
			fs_mapped_update(write_backs->mappings, request->node, offset + at,
					 pages->original + at, FS_PAGE_SIZE);
	}
	return any_refused ? -ESTALE : 0;
}

static struct fs_container_failures *find_record(struct fs_write_backs *write_backs,
						 uint32_t container)
{
	for (size_t i = 0; i < write_backs->container_count; i++) {
		if (write_backs->containers[i].container == container)
			return &write_backs->containers[i];
	}
	return NULL;
}

static void add_failure(struct fs_write_backs *write_backs, uint32_t container, const char *path,
			int code)
{
	struct fs_container_failures *record;

	if (write_backs->container_count >= CONTAINERS_MAX && !find_record(write_backs, container))
		container = EVERY_CONTAINER;
	record = find_record(write_backs, container);
	if (!record) {
		write_backs->containers = bh_realloc(
			write_backs->containers, write_backs->container_count + 1, sizeof(*record));
		record = &write_backs->containers[write_backs->container_count++];
		*record = (struct fs_container_failures){ container };
	}
	record->failures.count++;
	record->failures.code = code;
	snprintf(record->failures.path, sizeof(record->failures.path), "%s", path);
}

/* Records a failure for the container whose /NUMBER/root holds a name, or else for every one. */
static void add_failure_at(struct fs_write_backs *write_backs, const struct fs_name *name,
			   bool deleted, int code)
{
	char path[PATH_MAX], *start = path + sizeof(path) - 1, *rest;
	uint32_t container;

	for (*start = '\0'; name && strlen(name->text) < (size_t)(start - path);
	     name = name->dir->names) {
		start -= strlen(name->text);
		memcpy(start, name->text, strlen(name->text));
		*--start = '/';
	}
	container = (uint32_t)strtoul(start + (*start == '/'), &rest, 10);
	if (!name && bh_path_within(rest, "/root"))
		start = rest + strlen("/root");
	else
		container = EVERY_CONTAINER;
	add_failure(write_backs, container, deleted ? "a deleted file" : start, code);
}

static void note_outcome(struct fs_write_backs *write_backs, const struct fs_node *node, int result)
{
	fs_guard(write_backs->core);
	const struct fs_name *name;

	write_backs->count++;
	if (result == 0)
		return;
	if (!node->names) {
		const struct fs_node *top =
			fs_located_find(write_backs->located, node->mount.number);

		add_failure_at(write_backs, top ? top->names : NULL, true, -result);
	}
	DL_FOREACH(node->names, name)
		add_failure_at(write_backs, name, false, -result);
}

int fs_write_back(struct fs_write_backs *write_backs, struct fs_request *request, int fd,
		  size_t start)
{
	bh_auto(bh_freep) struct versions *pages = bh_realloc(NULL, 1, sizeof(*pages));
	const struct fs_buffers *buffers = request->buffers;
	const struct fuse_write_in *in = request->args;
	int failure = 0;

	if (in->offset % FS_PAGE_SIZE != 0)
		return -EINVAL;
	for (size_t done = 0, part; done < in->size; done += part) {
		part = fs_chunk_part(in->offset + done, in->size - done);
		iov_gather(buffers->in, buffers->in_count, start + done, pages->guest, part);
		failure = merge_chunk(write_backs, request, fd, pages, part, in->offset + done)
				  ?: failure;
	}
	note_outcome(write_backs, request->node, failure);
	return failure == -ESTALE ? -EIO : failure;
}

void fs_write_backs_report(struct fs_write_backs *write_backs, uint32_t container,
			   struct fs_write_back_status *out)
{
	fs_guard(write_backs->core);
	const struct fs_container_failures *own = find_record(write_backs, container);
	const struct fs_container_failures *common = find_record(write_backs, EVERY_CONTAINER);

	memset(out, 0, sizeof(*out));
	out->mappable = write_backs->mappings->mappable;
	out->write_backs = write_backs->count;
	if (own || common)
		out->failures = (own ?: common)->failures;
	if (own && common && own != common)
		out->failures.count += common->failures.count;
}
