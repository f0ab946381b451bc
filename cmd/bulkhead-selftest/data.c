/* Moves patterns through files, a connection and memory. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "protocol/selftest_pattern.h"
#include "selftest.h"

#define WORDS_PER_PAGE (4096 / sizeof(uint64_t))

static int connection_fd = -1;

static int write_pattern(int fd)
{
	bh_auto(bh_freep) void *data = bh_alloc(1, PATTERN_BYTES);

	pattern_fill(data, PATTERN_BYTES, PATTERN_FROM_GUEST);
	return bh_write_all(fd, data, PATTERN_BYTES);
}

static int read_pattern(const char *name, int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };

	if (bh_read_fd(fd, 2 * PATTERN_BYTES, &data, err) < 0)
		return bh_wrap(err, "read %s", name);
	return pattern_verify(name, data.data, data.size, PATTERN_FROM_HOST, err);
}

static int read_hosts_file(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("from-host", O_RDONLY | O_CLOEXEC);
	void *map = fd < 0 ? MAP_FAILED : mmap(NULL, PATTERN_BYTES, PROT_READ, MAP_SHARED, fd, 0);
	int result;

	if (map == MAP_FAILED)
		return bh_fail(err, errno, "map the host's file");
	result = pattern_verify("a mapping of the host's file", map, PATTERN_BYTES,
				PATTERN_FROM_HOST, err);
	munmap(map, PATTERN_BYTES);
	return result ?: read_pattern("the host's file", fd, err);
}

static int write_file(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("draft", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	int result = fd < 0 ? -errno : write_pattern(fd);

	if (result < 0 || fsync(fd) < 0 || rename("draft", "written") < 0)
		return bh_fail(err, result < 0 ? -result : errno, "write a file");
	return 0;
}

static int write_mapping(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("mapped", O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	void *map = MAP_FAILED;
	int result;

	if (fd >= 0 && ftruncate(fd, PATTERN_BYTES) == 0)
		map = mmap(NULL, PATTERN_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		return bh_fail(err, errno, "map a new file");
	pattern_fill(map, PATTERN_BYTES, PATTERN_FROM_GUEST);
	result = msync(map, PATTERN_BYTES, MS_SYNC) < 0 ? bh_fail(err, errno, "sync a mapping") : 0;
	munmap(map, PATTERN_BYTES);
	return result;
}

int data_use_files(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	return read_hosts_file(err) ?: write_file(err) ?: write_mapping(err);
}

int data_connect(const char *argument, struct bh_buf *reply, struct bh_err *err)
{
	bh_auto(bh_freep) char *address = bh_strdup(argument);
	struct sockaddr_in peer = { .sin_family = AF_INET };
	char *port = address;

	if (inet_pton(AF_INET, strsep(&port, " "), &peer.sin_addr) != 1 || !port)
		return bh_refuse(err, EINVAL, "expected an address and a port");
	peer.sin_port = htons((uint16_t)strtoul(port, NULL, 10));
	connection_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (connection_fd < 0 || connect(connection_fd, (struct sockaddr *)&peer, sizeof(peer)) < 0)
		return bh_fail(err, errno, "connect to %s", address);
	return 0;
}

int data_exchange(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_take_fd(&connection_fd);
	int result = write_pattern(fd);

	if (result < 0 || shutdown(fd, SHUT_WR) < 0)
		return bh_fail(err, result < 0 ? -result : errno, "send to the host");
	return read_pattern("what the host sent", fd, err);
}

/* One word of each page is enough to show a page that is lost, or that is two pages at once. */
int data_fill_memory(const char *mib, struct bh_buf *reply, struct bh_err *err)
{
	size_t size = strtoul(mib, NULL, 10) * BH_MIB, count = size / sizeof(uint64_t), wrong = 0;
	volatile uint64_t *words =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (words == MAP_FAILED)
		return bh_fail(err, errno, "map %s MiB", mib);
	for (size_t i = 0; i < count; i += WORDS_PER_PAGE)
		words[i] = pattern_word(PATTERN_FROM_GUEST, i);
	for (size_t i = 0; i < count; i += WORDS_PER_PAGE)
		wrong += words[i] != pattern_word(PATTERN_FROM_GUEST, i);
	munmap((void *)words, size);
	return wrong ? bh_refuse(err, EIO, "%zu pages lost what was written to them", wrong) : 0;
}
