/* File locks, between the guest's owners and against the host's. */
#include <fcntl.h>
#include <sys/file.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "fs/core/ranges.h"
#include "kernel.h"
#include "unit.h"

#define PATIENCE_MS 30000

static struct reply *lock_file(uint32_t opcode, uint64_t node, uint64_t handle, uint32_t owner,
			       uint32_t type)
{
	return ask(opcode, node, ARGS(lk, handle, owner, { 10, 19, type, owner }), .pid = owner);
}

static void tell_of_waiter(uint32_t command, uint32_t pid)
{
	ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = command), .data = &pid, .data_size = sizeof(pid));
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
	tell_of_waiter(FS_FEED_INTERRUPT, 1);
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

static struct reply *lock_byte(uint32_t opcode, uint64_t node, uint64_t handle, uint32_t owner,
			       uint32_t type, uint64_t byte)
{
	return ask(opcode, node, ARGS(lk, handle, owner, { byte, byte, type, owner }),
		   .pid = owner);
}

static int host_lock(int fd, short type, off_t byte)
{
	return fcntl(fd, F_OFD_SETLK, &(struct flock){ type, SEEK_SET, byte, 1 }) < 0 ? -errno : 0;
}

static void the_wait_that_closes_a_cycle_of_processes_fails(void **unused)
{
	uint64_t file, handle;
	struct reply *waiting[3];

	assert_true(host("touch f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	for (uint32_t i = 0; i < 3; i++)
		assert_int_equal(lock_byte(FUSE_SETLK, file, handle, i + 1, F_RDLCK, i)->error, 0);
	for (uint32_t i = 0; i < 3; i++)
		waiting[i] = lock_byte(FUSE_SETLKW, file, handle, i + 1, F_WRLCK, (i + 1) % 3);
	tell_of_waiter(FS_FEED_POSIX_WAIT, 3);
	tell_of_waiter(FS_FEED_POSIX_WAIT, 2);
	assert_int_equal(await_reply(waiting[2], 100), PARKED); /* the first may be an open file */
	tell_of_waiter(FS_FEED_POSIX_WAIT, 1);
	assert_int_equal(await_reply(waiting[2], PATIENCE_MS), -EDEADLK);
	ask(FUSE_FLUSH, file, ARGS(flush, handle, .lock_owner = 3));
	assert_int_equal(await_reply(waiting[1], PATIENCE_MS), 0);
	assert_int_equal(await_reply(waiting[0], 0), PARKED);
}

/* /proc/locks marks a request that is blocked with an arrow. */
static void a_waiter_joins_the_hosts_queue(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/f", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("f"), handle;
	struct reply *waiting;

	assert_int_equal(host_lock(fd, F_WRLCK, 4321), 0);
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	waiting = lock_byte(FUSE_SETLKW, file, handle, 1, F_WRLCK, 4321);
	assert_true(host("timeout 30 sh -c \"until grep -q -e '->.* 4321 4321$' /proc/locks; do "
			 "sleep .01; done\""));
	assert_int_equal(host_lock(fd, F_UNLCK, 4321), 0);
	assert_int_equal(await_reply(waiting, PATIENCE_MS), 0);
	assert_int_equal(host_lock(fd, F_RDLCK, 4321), -EAGAIN);
}

static void a_thousand_requests_can_wait(void **unused)
{
	uint64_t file, holder, handle;

	assert_true(host("touch f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_RDWR, &holder) ?: open_node(file, O_RDWR, &handle), 0);
	for (int i = 0; i <= 1001; i++) {
		struct reply *reply =
			ask(FUSE_SETLKW, file,
			    ARGS(lk, i ? handle : holder, 1, { .type = F_WRLCK }, FUSE_LK_FLOCK));

		assert_int_equal(await_reply(reply, 0), i == 0 ? 0 : i <= 1000 ? PARKED : -ENOLCK);
	}
}

static void a_close_of_any_descriptor_is_reported(void **unused)
{
	assert_true(host("touch f"));
	assert_false(ask(FUSE_OPEN, walk("f"), ARGS(open, O_RDONLY))->opened.open_flags &
		     FOPEN_NOFLUSH);
}

static void sqlite_users_share_memory_on_one_side_at_a_time(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/db-shm", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("db-shm"), handles[2];
	struct fuse_file_lock found;

	for (size_t i = 0; i < 2; i++)
		assert_int_equal(open_node(file, O_RDWR, &handles[i]), 0);
	assert_int_equal(host_lock(fd, F_RDLCK, 128), 0);
	assert_int_equal(lock_byte(FUSE_GETLK, file, handles[0], 1, F_WRLCK, 128)->lock.lk.type,
			 F_WRLCK);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handles[0], 1, F_RDLCK, 128)->error, -EAGAIN);
	assert_int_equal(host_lock(fd, F_UNLCK, 128), 0);

	assert_int_equal(lock_byte(FUSE_SETLK, file, handles[0], 1, F_RDLCK, 128)->error, 0);
	found = lock_byte(FUSE_GETLK, file, handles[1], 2, F_WRLCK, 128)->lock.lk;
	assert_true(found.type == F_RDLCK && found.start == 128 && found.pid == 1);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handles[1], 2, F_WRLCK, 128)->error, -EAGAIN);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handles[1], 2, F_RDLCK, 128)->error, 0);
	for (uint32_t i = 0; i < 2; i++) {
		ask(FUSE_FLUSH, file, ARGS(flush, handles[i], .lock_owner = i + 1));
		assert_int_equal(host_lock(fd, F_RDLCK, 128), -EAGAIN);
		assert_int_equal(release(file, handles[i]), 0);
	}
	assert_int_equal(host_lock(fd, F_RDLCK, 128), 0);
}

static void a_checkpoint_finds_the_lock_that_the_guest_asked_for(void **unused)
{
	struct fs_held_list list;
	uint64_t file, handle;

	assert_true(host("touch db-shm"));
	file = walk("db-shm");
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_RDLCK, 128)->error, 0);
	memcpy(&list, &ask(FUSE_IOCTL, file, ARGS(ioctl, handle, .cmd = FS_HELD_LIST))->change,
	       sizeof(list));
	assert_true(list.count == 1 && list.locks[0].start == 128 && list.locks[0].end == 128);
}

#define LMDB_HEADER        \
	"\xde\xc0\xef\xbe" \
	"rest"

/* Opens a lock file as LMDB's first user does. */
static uint64_t open_lmdb(uint64_t file)
{
	uint64_t handle;

	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_WRLCK, 0)->error, 0);
	assert_int_equal(write_text(file, handle, LMDB_HEADER), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_RDLCK, 0)->error, 0);
	return handle;
}

static bool host_has_lmdb_header(int fd)
{
	char header[sizeof(LMDB_HEADER)] = { 0 };

	assert_int_equal(pread(fd, header, sizeof(header), 0), strlen(LMDB_HEADER));
	return bh_streq(header, LMDB_HEADER);
}

static void lmdbs_lock_file_is_valid_on_the_host_only_after_an_orderly_close(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/lock.mdb", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("lock.mdb"), handle = open_lmdb(file);

	assert_int_equal(host_lock(fd, F_RDLCK, 0), -EAGAIN);
	assert_string_equal(ask(FUSE_READ, file, ARGS(read, handle, 0, 4096))->text, LMDB_HEADER);
	assert_int_equal(release(file, handle), 0);
	assert_true(host_has_lmdb_header(fd));

	open_lmdb(file);
	fs_server_reset(server);
	assert_int_equal(host_lock(fd, F_RDLCK, 0), 0);
	assert_false(host_has_lmdb_header(fd));

	kernel_mount();
	file = walk("lock.mdb");
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_WRLCK, 0)->error, -EAGAIN);
	assert_int_equal(lock_byte(FUSE_SETLKW, file, handle, 1, F_RDLCK, 0)->error, -EAGAIN);
}

static void another_programs_file_with_such_a_name_is_locked_as_usual(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/job-lock", O_RDWR | O_CREAT, 0644);
	uint64_t file = walk("job-lock"), handle;

	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_WRLCK, 0)->error, 0);
	assert_int_equal(host_lock(fd, F_RDLCK, 0), -EAGAIN);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 1, F_UNLCK, 0)->error, 0);
	assert_int_equal(host_lock(fd, F_RDLCK, 0), 0);
	assert_int_equal(open_node(file, O_RDWR, &handle), 0);
	assert_int_equal(lock_byte(FUSE_SETLK, file, handle, 2, F_RDLCK, 0)->error, 0);
}

static void apply(struct fs_ranges *ranges, int type, uint64_t start, uint64_t end)
{
	fs_ranges_apply(ranges, (struct fs_held_lock){ start, end, .type = type });
}

static void a_lock_replaces_the_part_of_others_that_it_covers(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct fs_ranges ranges = { 0 };

	apply(&ranges, F_RDLCK, 0, 99);
	apply(&ranges, F_WRLCK, 10, 19);
	apply(&ranges, F_UNLCK, 15, 49);
	apply(&ranges, F_UNLCK, 200, INT64_MAX);
	for (const struct fs_held_lock *l = ranges.items; l < ranges.items + ranges.count; l++)
		bh_buf_printf(&text, "%c%d-%d ", l->type == F_RDLCK ? 'r' : 'w', (int)l->start,
			      (int)l->end);
	free(ranges.items);
	assert_string_equal(bh_buf_text(&text), "r0-9 r50-99 w10-14 ");
}

static void too_many_locks_are_known_to_be_too_many_until_all_are_dropped(void **unused)
{
	struct fs_ranges ranges = { 0 };

	for (uint64_t i = 0; i <= FS_HELD_MAX; i++)
		apply(&ranges, F_WRLCK, 2 * i, 2 * i);
	apply(&ranges, F_UNLCK, 0, 9);
	assert_true(ranges.overflowed && ranges.count <= FS_HELD_MAX);
	apply(&ranges, F_UNLCK, 0, INT64_MAX);
	assert_true(!ranges.overflowed && ranges.count == 0);
	free(ranges.items);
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
		kernel_test(the_wait_that_closes_a_cycle_of_processes_fails),
		kernel_test(a_waiter_joins_the_hosts_queue),
		kernel_test(a_thousand_requests_can_wait),
		kernel_test(a_close_of_any_descriptor_is_reported),
		kernel_test(sqlite_users_share_memory_on_one_side_at_a_time),
		kernel_test(a_checkpoint_finds_the_lock_that_the_guest_asked_for),
		kernel_test(lmdbs_lock_file_is_valid_on_the_host_only_after_an_orderly_close),
		kernel_test(another_programs_file_with_such_a_name_is_locked_as_usual),
		cmocka_unit_test(a_lock_replaces_the_part_of_others_that_it_covers),
		cmocka_unit_test(too_many_locks_are_known_to_be_too_many_until_all_are_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
