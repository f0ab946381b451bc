#include "disk/loan.h"

#include <sched.h>

#include "disk/folder.h"

static bool can_mount;

static int lend(struct disk_loans *loans, const struct folder *folder, struct bh_fds *out)
{
	if (!can_mount) {
		print_message("it needs the right to make mounts\n");
		skip();
	}
	return disk_lend(loans, folder->path, folder->stack.names, folder->stack.count, out, &err);
}

static int open_again(int fd, int flags)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);
	int again = open(path, flags | O_CLOEXEC);

	return again < 0 ? -errno : again;
}

static void only_the_newest_top_can_be_opened_for_writing(void **state)
{
	bh_auto(disk_loans_close) struct disk_loans loans = { 0 };
	bh_auto(bh_fds_close) struct bh_fds first = { 0 }, second = { 0 };
	bh_auto(bh_closep) int kept_fd = -1;

	assert_works(lend(&loans, *state, &first));
	assert_int_equal(open_again(first.fd[0], O_RDWR), -EROFS);
	kept_fd = open_again(first.fd[1], O_PATH);
	folder_add_top(*state, DISK_BYTES);
	assert_works(lend(&loans, *state, &second));
	assert_int_equal(disk_freeze_earlier_loans(&loans, &err), -EBUSY);

	bh_fds_close(&first);
	assert_works(disk_freeze_earlier_loans(&loans, &err));
	assert_int_equal(open_again(kept_fd, O_RDWR), -EROFS);
	assert_int_equal(open_again(second.fd[1], O_RDWR), -EROFS);
	assert_int_equal(pwrite(second.fd[2], "x", 1, BH_MIB), 1);
}

static void one_vm_may_have_a_top_twice_but_a_second_vm_may_not(void **state)
{
	bh_auto(disk_loans_close) struct disk_loans one = { 0 }, other = { 0 };
	bh_auto(bh_fds_close) struct bh_fds first = { 0 }, second = { 0 };

	assert_works(lend(&one, *state, &first));
	assert_works(lend(&one, *state, &second));
	bh_fds_close(&first);
	assert_int_equal(lend(&other, *state, &first), -EBUSY);
	bh_fds_close(&second);
	assert_works(lend(&other, *state, &first));
}

static void a_layer_that_is_shared_is_not_lent_as_the_top(void **state)
{
	bh_auto(disk_loans_close) struct disk_loans loans = { 0 };
	const struct disk_stack *stack = &((struct folder *)*state)->stack;
	struct bh_fds files;

	assert_int_equal(linkat(stack->dir_fd, stack->names[1], stack->dir_fd, "shared", 0), 0);
	assert_int_equal(lend(&loans, *state, &files), -EROFS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		folder_test(only_the_newest_top_can_be_opened_for_writing),
		folder_test(one_vm_may_have_a_top_twice_but_a_second_vm_may_not),
		folder_test(a_layer_that_is_shared_is_not_lent_as_the_top),
	};

	can_mount = unshare(CLONE_NEWNS) == 0;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
