/* A guest that works as one user of the host. */
#include "unit.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "kernel.h"

#define GUEST_ID 1000
#define HOST_ID 0

static int start_mapped(void **state)
{
	kernel_start(state);
	fs_server_set_owner(server, &(struct fs_owner){ HOST_ID, HOST_ID, GUEST_ID, GUEST_ID });
	return 0;
}
#define mapped_test(name) cmocka_unit_test_setup_teardown(name, start_mapped, kernel_stop)

static void assert_owner(const char *path, uint32_t uid, uint32_t gid)
{
	const struct reply *reply = ask(FUSE_GETATTR, walk(path), ARGS(getattr, 0));

	assert_int_equal(reply->error, 0);
	assert_int_equal(reply->attr.attr.uid, uid);
	assert_int_equal(reply->attr.attr.gid, gid);
}

static uint32_t make_as(uint32_t id, const char *name)
{
	const struct reply *reply =
		ask(FUSE_MKDIR, ROOT, ARGS(mkdir, 0755), name, .uid = id, .gid = id);

	assert_int_equal(reply->error, 0);
	return reply->entry.attr.uid;
}

static int give(const char *path, uint32_t valid, uint32_t uid, uint32_t gid)
{
	return ask(FUSE_SETATTR, walk(path), ARGS(setattr, valid, .uid = uid, .gid = gid))->error;
}

static void whoever_makes_a_file_it_is_the_users_on_the_host(void **unused)
{
	assert_int_equal(make_as(GUEST_ID, "user"), GUEST_ID);
	assert_int_equal(make_as(0, "root"), GUEST_ID);
	assert_int_equal(make_as(70, "daemon"), 70);
	assert_owner("daemon", 70, 70);
	assert_true(host("test $(stat -c %u:%g user root daemon | uniq) = 0:0"));
}

static void a_new_owner_shows_in_the_guest_alone(void **unused)
{
	assert_true(host("touch file && chmod 4755 file"));
	assert_int_equal(give("file", FATTR_UID | FATTR_GID, 5, 6), 0);
	assert_owner("file", 5, 6);
	assert_int_equal(give("file", FATTR_GID, 0, 7), 0);
	assert_int_equal(move(ROOT, "file", ROOT, "moved"), 0);
	assert_owner("moved", 5, 7);
	assert_true(host("test $(stat -c %u:%g:%a moved) = 0:0:755"));

	assert_true(host("rm moved && touch moved"));
	assert_owner("moved", GUEST_ID, GUEST_ID);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		mapped_test(whoever_makes_a_file_it_is_the_users_on_the_host),
		mapped_test(a_new_owner_shows_in_the_guest_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
