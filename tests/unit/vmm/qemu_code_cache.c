/* Against a thread that answers as QEMU's qtest socket does. */
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "unit.h"
#include "vmm/qemu/code_cache.h"

#define GPA 0x100000
#define PARTS 200 /* more than a batch */
#define PART_BYTES 16

static uint8_t ram[2 * PARTS * PART_BYTES];
static bool written[sizeof(ram)];
static struct guest_mem mem = { 1, { { GPA, sizeof(ram), ram } } };

static void *be_qemu(void *fd)
{
	FILE *commands = fdopen(*(int *)fd, "r");
	char line[80], *next;

	while (fgets(line, sizeof(line), commands)) {
		uint64_t offset = strtoull(line + strlen("memset"), &next, 0) - GPA;
		size_t size = strtoull(next, NULL, 0);

		memset(ram + offset, 0, size);
		memset(written + offset, true, size);
		dprintf(fileno(commands), "OK\n");
	}
	fclose(commands);
	return NULL;
}

static bool is_wanted(void *qemu_answers)
{
	return *(bool *)qemu_answers;
}

/* The data of the reply lies in every other part of the RAM. */
static void serve_read(uint32_t read_flags, size_t size, bool qemu_answers)
{
	struct fuse_in_header header = { .opcode = FUSE_READ };
	struct fuse_read_in read = { .read_flags = read_flags };
	struct fuse_out_header reply;
	struct iovec in[] = { { &header, sizeof(header) }, { &read, sizeof(read) } };
	struct iovec out[1 + PARTS] = { { &reply, sizeof(reply) } };
	struct code_cache cache = { -1, &mem, is_wanted, &qemu_answers, PTHREAD_MUTEX_INITIALIZER };
	struct bh_err err;
	pthread_t qemu;
	int pair[2];

	memset(ram, 'x', sizeof(ram));
	memset(written, false, sizeof(written));
	for (size_t i = 0; i < PARTS; i++)
		out[1 + i] = (struct iovec){ ram + 2 * i * PART_BYTES, PART_BYTES };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	cache.qtest_fd = pair[0];
	if (qemu_answers)
		assert_int_equal(bh_thread_start(&qemu, be_qemu, &pair[1], &err), 0);
	code_cache_invalidate(&cache, &(struct fs_buffers){ in, 2, out, 1 + PARTS },
			      sizeof(reply) + size);
	close(pair[0]);
	if (qemu_answers)
		pthread_join(qemu, NULL);
	else
		close(pair[1]);
	for (size_t i = 0; i < sizeof(ram); i++)
		assert_int_equal(ram[i], 'x');
}

static void qemu_writes_just_what_a_direct_read_filled_and_the_data_stays(void **unused)
{
	const size_t size = (PARTS - 2) * PART_BYTES + 5;

	serve_read(FUSE_READ_LOCKOWNER, size, true);
	for (size_t i = 0; i < sizeof(ram); i++) {
		size_t part = i / PART_BYTES, in_file = part / 2 * PART_BYTES + i % PART_BYTES;

		assert_int_equal(written[i], part % 2 == 0 && in_file < size);
	}
}

static void a_read_into_the_page_cache_costs_nothing(void **unused)
{
	serve_read(0, PART_BYTES, true);
	assert_null(memchr(written, true, sizeof(written)));
}

static void a_device_that_stops_does_not_wait_for_qemu(void **unused)
{
	serve_read(FUSE_READ_LOCKOWNER, PART_BYTES, false);
}

static void qemu_clears_for_a_disk_only_the_buffers_that_may_hold_code(void **unused)
{
	struct iovec parts[] = { { ram, 4096 }, { ram + 4096, 512 } };
	bool qemu_answers = true;
	struct code_cache cache = { -1, NULL, is_wanted, &qemu_answers, PTHREAD_MUTEX_INITIALIZER };
	struct bh_err err;
	pthread_t qemu;
	int pair[2];

	memset(ram, 0, sizeof(ram));
	memset(written, false, sizeof(written));
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	cache.qtest_fd = pair[0];
	assert_int_equal(bh_thread_start(&qemu, be_qemu, &pair[1], &err), 0);
	assert_true(code_cache_clear(&cache, &mem, (struct iov_span){ parts, 2 }));
	assert_true(!written[0] && written[4096]);
	ram[4095] = 0xc3;
	assert_true(code_cache_clear(&cache, &mem, (struct iov_span){ parts, 1 }));
	assert_true(written[0]);
	close(pair[0]);
	pthread_join(qemu, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(qemu_writes_just_what_a_direct_read_filled_and_the_data_stays),
		cmocka_unit_test(a_read_into_the_page_cache_costs_nothing),
		cmocka_unit_test(qemu_clears_for_a_disk_only_the_buffers_that_may_hold_code),
		cmocka_unit_test(a_device_that_stops_does_not_wait_for_qemu),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
