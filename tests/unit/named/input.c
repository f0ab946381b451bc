/* The test plays the guest, on the other end of the command's stdin. */
#include "unit.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/thread.h"
#include "named/input.h"

#define TEXT "one\ntwo\nthree\n"

struct rig {
	struct named_input *input;
	int stream[2]; /* ours, and the guest's */
	pthread_t thread;
};

static void *copy(void *argument)
{
	struct rig *rig = argument;

	named_input_copy(rig->input, rig->stream[0]);
	shutdown(rig->stream[0], SHUT_WR);
	return NULL;
}

static void start(struct rig *rig, int fd)
{
	rig->input = named_input_new(fd);
	assert_non_null(rig->input);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, rig->stream), 0);
	assert_int_equal(pthread_create(&rig->thread, NULL, copy, rig), 0);
}

static void finish(struct rig *rig, uint64_t read_bytes)
{
	named_input_finish(rig->input, read_bytes);
	close(rig->stream[1]);
	pthread_join(rig->thread, NULL);
	close(rig->stream[0]);
	named_input_free(rig->input);
}

static void expect(int fd, const char *text)
{
	char got[sizeof(TEXT)] = "";

	assert_int_equal(read(fd, got, sizeof(got) - 1), strlen(text));
	assert_string_equal(got, text);
}

static void confirm(const struct rig *rig, uint64_t read_bytes)
{
	assert_int_equal(bh_write_all(rig->stream[1], &read_bytes, sizeof(read_bytes)), 0);
}

/* Returns a file, a pipe or a socket that holds TEXT and then ends. */
static int open_source(mode_t type)
{
	int ends[2] = { -1, -1 };

	if (type == S_IFREG) {
		ends[0] = memfd_create("input", 0);
		assert_int_equal(pwrite(ends[0], TEXT, strlen(TEXT), 0), strlen(TEXT));
		return ends[0];
	}
	assert_int_equal(type == S_IFIFO ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends),
			 0);
	assert_int_equal(bh_write_all(ends[1], TEXT, strlen(TEXT)), 0);
	close(ends[1]);
	return ends[0];
}

static void each_command_takes_only_what_it_reads(void **unused)
{
	static const mode_t types[] = { S_IFREG, S_IFIFO, S_IFSOCK };
	static const struct {
		const char *offered;
		uint64_t read_bytes;
	} commands[] = { { TEXT, 0 }, { TEXT, 4 }, { "two\nthree\n", 4 } };

	for (size_t i = 0; i < bh_countof(types); i++) {
		bh_auto(bh_closep) int fd = open_source(types[i]);

		for (size_t k = 0; k < bh_countof(commands); k++) {
			struct rig rig;

			start(&rig, fd);
			expect(rig.stream[1], commands[k].offered);
			finish(&rig, commands[k].read_bytes);
		}
		expect(fd, "three\n");
	}
}

static void the_input_ends_once_all_of_it_is_read(void **unused)
{
	bh_auto(bh_closep) int fd = open_source(S_IFIFO);
	struct rig rig;

	start(&rig, fd);
	expect(rig.stream[1], TEXT);
	confirm(&rig, 3);
	confirm(&rig, strlen(TEXT));
	expect(rig.stream[1], "");
	finish(&rig, strlen(TEXT));
	expect(fd, "");
}

static void a_guest_cannot_take_what_it_was_not_sent(void **unused)
{
	struct rig rig;
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	start(&rig, ends[0]);
	assert_int_equal(write(ends[1], "sent", 4), 4);
	expect(rig.stream[1], "sent");
	assert_int_equal(write(ends[1], "later", 5), 5);
	finish(&rig, UINT64_MAX);
	expect(ends[0], "later");
	close(ends[0]);
	close(ends[1]);
}

static void a_device_cannot_be_looked_at(void **unused)
{
	bh_auto(bh_closep) int fd = open("/dev/null", O_RDONLY);

	assert_null(named_input_new(fd));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_command_takes_only_what_it_reads),
		cmocka_unit_test(the_input_ends_once_all_of_it_is_read),
		cmocka_unit_test(a_guest_cannot_take_what_it_was_not_sent),
		cmocka_unit_test(a_device_cannot_be_looked_at),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
