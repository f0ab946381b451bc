/* File locks, between the guest's owners and against the host's. */
#include <fcntl.h>
#include <sys/file.h>

#include "base/fd.h"
#include "kernel.h"
#include "unit.h"

#define PATIENCE_MS 30000

static struct reply *lock_file(uint32_t opcode, uint64_t node, uint64_t handle, uint32_t owner,
			       uint32_t type)
{
	return ask(opcode, node, ARGS(lk, handle, owner, { 10, 19, type, owner }), .pid = owner);
}

static void record_locks_belong_to_their_owners_and_hold_on_the_host(void **unused)
{
	struct flock probe = { .l_type = F_RDLCK };
	bh_auto(bh_closep) int fd = open("/mnt/share/f", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("f"), handle;
	struct reply *waiting;

	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, handle, 1, F_WRLCK)->error, 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, handle, 1, F_WRLCK)->error, 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, handle, 2, F_RDLCK)->error, -EAGAIN);
	assert_int_equal(lock_file(FUSE_GETLK, file, handle, 2, F_RDLCK)->lock.lk.pid, 1);
	assert_int_equal(fcntl(fd, F_OFD_GETLK, &probe), 0);
	assert_true(probe.l_type == F_WRLCK && probe.l_start == 10 && probe.l_len == 10);

	waiting = lock_file(FUSE_SETLKW, file, handle, 2, F_RDLCK);
	assert_int_equal(await_reply(waiting, 0), PARKED);
	assert_int_equal(ask(FUSE_FLUSH, file, ARGS(flush, handle, .lock_owner = 1))->error, 0);
	assert_int_equal(await_reply(waiting, PATIENCE_MS), 0);
}

static void a_lock_holds_although_its_owner_closed_a_file_while_it_waited(void **unused)
{
	uint64_t file, handle;
	struct reply *waiting;

	assert_true(host("touch f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, handle, 1, F_WRLCK)->error, 0);
	waiting = lock_file(FUSE_SETLKW, file, handle, 2, F_WRLCK);
	ask(FUSE_FLUSH, file, ARGS(flush, handle, .lock_owner = 2));
	ask(FUSE_FLUSH, file, ARGS(flush, handle, .lock_owner = 1));
	assert_int_equal(await_reply(waiting, PATIENCE_MS), 0);
	assert_int_equal(lock_file(FUSE_GETLK, file, handle, 3, F_WRLCK)->lock.lk.pid, 2);
}

static void a_wait_for_the_hosts_lock_ends_by_interrupt_or_release(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/f", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("f"), handle;
	struct reply *waiting[2];

	assert_int_equal(flock(fd, LOCK_EX), 0);
	assert_int_equal(open_node(file, O_RDONLY, &handle), 0);
	for (uint32_t i = 0; i < 2; i++)
		waiting[i] =
			ask(FUSE_SETLKW, file,
			    ARGS(lk, handle, 1, { .type = F_RDLCK }, FUSE_LK_FLOCK), .pid = i + 1);
	ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = FS_FEED_INTERRUPT), .data = &(uint32_t){ 1 },
	    .data_size = 4);
	assert_int_equal(await_reply(waiting[0], PATIENCE_MS), -EINTR);
	assert_int_equal(await_reply(waiting[1], 0), PARKED);
	assert_int_equal(flock(fd, LOCK_UN), 0);
	assert_int_equal(await_reply(waiting[1], PATIENCE_MS), 0);
}

static void a_lock_outlasts_the_late_release_of_a_handle_that_its_owner_used_before(void **unused)
{
	uint64_t file, reader, writer;

	assert_true(host("touch f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_RDONLY, &reader), 0);
	assert_int_equal(open_node(file, O_RDWR, &writer), 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, reader, 1, F_RDLCK)->error, 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, writer, 1, F_WRLCK)->error, 0);
	assert_int_equal(release(file, reader), 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, writer, 2, F_RDLCK)->error, -EAGAIN);
}

static void a_reader_copies_nothing_up_and_keeps_its_locks_when_it_comes_to_write(void **unused)
{
	uint64_t file, reader, writer;

	assert_true(host("mkdir ../l ../u ../w o; touch ../l/f;"
			 "mount -t overlay -o lowerdir=../l,upperdir=../u,workdir=../w none o"));
	file = walk("o/f");
	assert_int_equal(open_node(file, O_RDONLY, &reader), 0);
	assert_int_equal(lock_file(FUSE_SETLK, file, reader, 1, F_RDLCK)->error, 0);
	assert_true(host("test ! -e ../u/f"));
	assert_int_equal(open_node(file, O_RDWR, &writer), 0);
	assert_int_equal(ask(FUSE_SETLK, file, ARGS(lk, writer, 1, { 0, 14, F_WRLCK, 1 }))->error,
			 0);
	assert_int_equal(ask(FUSE_SETLK, file, ARGS(lk, writer, 2, { 19, 19, F_WRLCK, 2 }))->error,
			 -EAGAIN);
	assert_int_equal(ask(FUSE_SETLK, file, ARGS(lk, writer, 2, { 19, 19, F_RDLCK, 2 }))->error,
			 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(record_locks_belong_to_their_owners_and_hold_on_the_host),
		kernel_test(a_lock_holds_although_its_owner_closed_a_file_while_it_waited),
		kernel_test(a_wait_for_the_hosts_lock_ends_by_interrupt_or_release),
		kernel_test(
			a_lock_outlasts_the_late_release_of_a_handle_that_its_owner_used_before),
		kernel_test(a_reader_copies_nothing_up_and_keeps_its_locks_when_it_comes_to_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
