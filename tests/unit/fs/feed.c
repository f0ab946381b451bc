/* The server's end of the change feed. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "fs/ops/state.h"
#include "fs/watch/inotify.h"
#include "kernel.h"
#include "unit.h"

#define AGENT 7
#define PATIENCE_MS 30000
#define DAY_S 86400

static struct reply *control(uint32_t command)
{
	return ask(FUSE_IOCTL, ROOT, ARGS(ioctl, .cmd = command), .pid = AGENT);
}

static void describe(const struct fs_feed_change *change, struct bh_buf *out)
{
	static const char *const kinds[] = {
		"refresh", "create", "remove", "move", "write", "lost"
	};
	const char *text = change->text;

	if (change->kind == FS_FEED_OVERFLOW)
		return; /* nothing is acted out here, so every event is missed */
	bh_buf_printf(out, "%s", kinds[change->kind]);
	for (int i = 0; i < 1 + (change->kind == FS_FEED_MOVE) && *text; i++) {
		const char *name = text + strlen(text) + 1;

		bh_buf_printf(out, " %s/%s", text, name);
		text = name + strlen(name) + 1;
	}
	bh_buf_printf(out, ";");
}

/* Takes changes up to one that marks the end, so that no request stays parked. */
static void assert_changes_until(const char *expected, const char *end)
{
	bh_auto(bh_buf_free) struct bh_buf log = { 0 };

	while (!strstr(bh_buf_text(&log), end)) {
		struct reply *reply = control(FS_FEED_NEXT);

		assert_int_equal(await_reply(reply, PATIENCE_MS), 0);
		describe(&reply->change, &log);
	}
	assert_string_equal(strndupa(bh_buf_text(&log), log.size - strlen(end)), expected);
}

static void assert_changes(const char *expected)
{
	assert_true(host("mkdir end; rmdir end"));
	assert_changes_until(expected, "create ./end;remove ./end;");
}

static void the_hosts_changes_are_reported_where_the_guest_has_looked(void **unused)
{
	assert_true(host("mkdir seen unseen; touch seen/a seen/b seen/c"));
	assert_changes("create ./seen;create ./unseen;");
	walk("seen");
	assert_true(
		host("cd seen; mkdir d ../unseen/d; chmod 0 a; mv b ../e; rm c; mv d ../unseen/f"));
	assert_changes("create ./seen/d;write ./seen/a;move ./seen/b ./e;"
		       "remove ./seen/c;remove ./seen/d;");
}

static void the_guests_changes_are_news_only_through_another_mount(void **unused)
{
	uint64_t a;

	assert_true(host("mkdir a b ../v; mount --bind ../v a; mount --bind ../v b"));
	assert_changes("create ./a;create ./b;");
	a = walk("a");
	assert_int_equal(ask(FUSE_MKDIR, a, ARGS(mkdir, 0755), "d")->entry.entry_valid, DAY_S);
	assert_changes("");
	walk("b");
	assert_int_equal(ask(FUSE_MKDIR, a, ARGS(mkdir, 0755), "e")->entry.entry_valid, 0);
	assert_int_equal(move(a, "e", a, "f"), 0);
	assert_changes("create ./b/e;move ./b/e ./b/f;");
}

static void a_file_is_watched_when_its_directory_would_miss_a_write(void **unused)
{
	assert_true(host(
		"touch ../one ../two mounted; mount --bind ../one mounted; ln ../two ../outside;"
		"mkdir v; mount --bind ../outside v"));
	assert_changes("create ./mounted;write ./mounted;create ./v;");
	walk("mounted");
	walk("v/two");
	assert_true(host("chmod 0 ../one ../two"));
	assert_changes("write ./mounted;write ./v/two;");
}

static void mounts_that_come_and_go_are_reported(void **unused)
{
	uint64_t under;

	assert_true(host("mkdir -p 'd/a b'"));
	assert_changes("create ./d;");
	under = walk("d/a b");
	for (int i = 0; i < 2; i++) {
		struct reply *reply = control(FS_FEED_NEXT);

		assert_true(host(i ? "umount -l 'd/a b'" : "mount -t tmpfs none 'd/a b'"));
		assert_int_equal(await_reply(reply, PATIENCE_MS), 0);
		assert_int_equal(reply->change.kind, FS_FEED_REFRESH);
		assert_memory_equal(reply->change.text, "./d\0a b", 8);
		assert_int_equal(walk("d/a b") == under, i);
	}
}

static void what_cannot_be_watched_is_cached_briefly_and_refreshed_on_demand(void **unused)
{
	struct reply *reply, *barrier;

	assert_true(host("mkdir r; mount -t ramfs none r; touch r/f"));
	assert_changes("create ./r;");
	reply = ask(FUSE_LOOKUP, walk("r"), .name = "missing");
	assert_int_equal(reply->entry.entry_valid + reply->entry.entry_valid_nsec, 0);
	reply = ask(FUSE_LOOKUP, walk("r"), .name = "f");
	assert_int_equal(reply->entry.entry_valid + reply->entry.attr_valid, 0);
	barrier = control(FS_FEED_CATCH_UP);
	assert_int_equal(await_reply(barrier, 0), PARKED);
	assert_changes("refresh ./r;refresh ./r/f;");
	assert_int_equal(await_reply(barrier, 0), 0);
}

static void catching_up_waits_until_the_last_change_is_replayed(void **unused)
{
	struct reply *barrier;

	assert_int_equal(await_reply(control(FS_FEED_CATCH_UP), 0), 0);
	assert_true(host("mkdir d"));
	barrier = control(FS_FEED_CATCH_UP);
	assert_int_equal(await_reply(control(FS_FEED_NEXT), 0), 0);
	assert_int_equal(await_reply(barrier, 0), PARKED);
	control(FS_FEED_NEXT);
	assert_int_equal(await_reply(barrier, 0), 0);
}

static void replaying_a_change_leaves_the_host_alone(void **unused)
{
	uint64_t file;

	assert_true(host("echo kept >f; mkdir d; stat f d >../before"));
	control(FS_FEED_CATCH_UP);
	assert_int_equal(await_reply(control(FS_FEED_NEXT), 0), 0);
	file = walk("f");
	const struct request requests[] = {
		{ FUSE_MKDIR, ROOT, ARGS(mkdir, 0755), "x" },
		{ FUSE_MKNOD, ROOT, ARGS(mknod, S_IFREG), "x" },
		{ FUSE_OPEN, file, ARGS(open, O_WRONLY | O_TRUNC) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_MTIME) },
		{ FUSE_RMDIR, ROOT, .name = "d" },
	};

	for (size_t i = 0; i < bh_countof(requests); i++) {
		struct request request = requests[i];

		request.pid = AGENT;
		request.gid = FS_FEED_GID_REPLAY;
		assert_int_equal(send_request(&request)->error, 0);
	}
	assert_int_equal(
		ask(FUSE_UNLINK, ROOT, .name = "f", .gid = FS_FEED_GID_REPLAY, .pid = AGENT)->error,
		-EBUSY);
	assert_true(host("stat * | sort >../after; sort ../before | cmp - ../after"));
}

static void a_lookup_that_came_by_an_old_symlink_is_retried_once(void **unused)
{
	uint64_t old;

	assert_true(host("mkdir old new; touch old/key new/key; ln -s old data"));
	old = walk("old");
	assert_true(host("ln -s new tmp; mv -T tmp data; rm old/key"));
	assert_int_equal(ask(FUSE_LOOKUP, old, .name = "key")->error, -ESTALE);
	assert_int_equal(ask(FUSE_LOOKUP, old, .name = "key")->error, 0);
}

static void a_lookup_by_an_old_symlink_is_retried_while_the_guest_is_behind(void **unused)
{
	uint64_t old;

	assert_true(host("mkdir old new; touch old/key new/key; ln -s old data"));
	old = walk("old");
	assert_true(host("ln -s new tmp; mv -T tmp data; rm old/key; seq 300 | xargs mkfifo"));
	assert_int_equal(ask(FUSE_LOOKUP, old, .name = "other")->error, 0);
	assert_true(host("sleep .5; touch last"));
	assert_int_equal(ask(FUSE_LOOKUP, old, .name = "another")->error, 0);
	assert_int_equal(ask(FUSE_LOOKUP, old, .name = "key")->error, -ESTALE);
}

static void a_thread_that_is_retrying_gets_no_second_estale(void **unused)
{
	uint64_t file, handle;

	assert_true(host("touch f"));
	file = walk("f");
	assert_true(host("rm f"));
	assert_int_equal(open_node(file, O_RDONLY, &handle), -ESTALE);
	assert_int_equal(ask(FUSE_LOOKUP, ROOT, .name = "f")->error, 0);
}

static void too_many_changes_become_one_order_to_drop_everything(void **unused)
{
	struct reply *reply, *caught_up;

	assert_true(host("seq 9000 | xargs mkfifo; sleep .5"));
	caught_up = control(FS_FEED_CATCH_UP); /* so that the server has read every event */
	reply = control(FS_FEED_NEXT);
	assert_int_equal(await_reply(reply, PATIENCE_MS), 0);
	assert_int_equal(reply->change.kind, FS_FEED_LOST);

	/* The events still follow, once all that is more urgent has gone. */
	do {
		reply = control(FS_FEED_NEXT);
		assert_int_equal(await_reply(reply, PATIENCE_MS), 0);
	} while (strcmp(reply->change.text + 2, "1") != 0);
	assert_int_equal(reply->change.kind, FS_FEED_CREATE);
	assert_int_equal(await_reply(caught_up, 0), 0);
}

/* Takes changes up to the first of a kind. */
static const struct fs_feed_change *await_change(uint32_t kind)
{
	struct reply *reply;

	do {
		reply = control(FS_FEED_NEXT);
		assert_int_equal(await_reply(reply, PATIENCE_MS), 0);
	} while (reply->change.kind != kind);
	return &reply->change;
}

static void the_watchers_of_a_change_that_was_not_replayed_are_told(void **unused)
{
	const uint64_t *nodes;
	uint64_t missed;

	assert_true(host("mkdir acted missed"));
	control(FS_FEED_CATCH_UP);
	for (int i = 0; i < 3; i++) {
		assert_int_equal(await_reply(control(FS_FEED_NEXT), PATIENCE_MS), 0);
		ask(FUSE_MKDIR, ROOT, ARGS(mkdir), "x", .gid = FS_FEED_GID_REPLAY, .pid = AGENT);
		missed = walk("missed");
		if (i == 1)
			assert_true(walk("acted") && host("mkdir acted/d missed/d"));
	}
	nodes = await_change(FS_FEED_OVERFLOW)->nodes;
	assert_true(nodes[0] == missed && nodes[1] == 0);
}

static void events_that_do_not_fit_the_queue_become_an_overflow(void **unused)
{
	assert_true(host("seq 66000 | xargs mkfifo"));
	control(FS_FEED_CATCH_UP);
	assert_int_equal(await_reply(control(FS_FEED_NEXT), PATIENCE_MS), 0);
	ask(FUSE_GETATTR, ROOT);
	assert_true(*await_change(FS_FEED_OVERFLOW)->nodes <= ROOT);
}

static void break_fanotify(void)
{
	fs_guard(&server->core);
	server->watches.mask = UINT64_MAX;
}

static void without_fanotify_inotify_reports_the_hosts_changes_alone(void **unused)
{
	uint64_t dir, file, handle;

	assert_true(host("mkdir r; mount -t ramfs none r"));
	assert_changes("create ./r;");
	break_fanotify();
	dir = walk("r");
	file = ask(FUSE_MKNOD, dir, ARGS(mknod, S_IFREG | 0644), "own")->entry.nodeid;
	assert_int_equal(open_node(file, O_WRONLY, &handle), 0);
	assert_int_equal(write_text(file, handle, "text"), 0);
	assert_int_equal(ask(FUSE_RELEASE, file, ARGS(release, handle, O_WRONLY))->error, 0);
	assert_int_equal(move(dir, "own", dir, "moved"), 0);
	assert_true(host("cd r; mkdir d; mv d e; chmod 0 moved; rm moved"));
	assert_changes_until("create ./r/d;move ./r/d ./r/e;write ./r/moved;", "remove ./r/moved;");
}

static void a_local_directory_gets_inotify_only_once_the_guest_has_a_watcher(void **unused)
{
	uint64_t dir;

	assert_true(host("mkdir d"));
	assert_changes("create ./d;");
	break_fanotify();
	dir = walk("d");
	await_change(FS_FEED_SEEK_WATCHERS);
	assert_int_equal(server->watches.inotify.fd, -1);
	control(FS_FEED_WATCHING);
	assert_int_equal(walk("d"), dir);
	await_change(FS_FEED_OVERFLOW);
	assert_true(host("mkdir d/e"));
	assert_memory_equal(await_change(FS_FEED_CREATE)->text, "./d\0e", 6);
}

static unsigned notices;

static void count_notice(const char *text)
{
	notices++;
}

static void a_watcher_and_the_user_are_told_when_inotify_has_no_room_either(void **unused)
{
	uint64_t dir;

	assert_true(host("mkdir r; mount -t ramfs none r; mkdir r/d r/e"));
	assert_changes("create ./r;");
	break_fanotify();
	walk("r");
	fs_lock(&server->core);
	server->core.config.notice = count_notice;
	while (fs_inotify_has_room(&server->watches.inotify))
		fs_inotify_hold(&server->watches.inotify);
	fs_unlock(&server->core);
	walk("r/d");
	await_change(FS_FEED_SEEK_WATCHERS);
	assert_int_equal(notices, 0);
	control(FS_FEED_WATCHING);
	dir = walk("r/e");
	for (const uint64_t *next = &(uint64_t){ 0 }; *next != dir;)
		next = *next ? next + 1 : await_change(FS_FEED_OVERFLOW)->nodes;
	walk("r/d");
	assert_int_equal(notices, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(the_hosts_changes_are_reported_where_the_guest_has_looked),
		kernel_test(the_guests_changes_are_news_only_through_another_mount),
		kernel_test(a_file_is_watched_when_its_directory_would_miss_a_write),
		kernel_test(mounts_that_come_and_go_are_reported),
		kernel_test(what_cannot_be_watched_is_cached_briefly_and_refreshed_on_demand),
		kernel_test(catching_up_waits_until_the_last_change_is_replayed),
		kernel_test(replaying_a_change_leaves_the_host_alone),
		kernel_test(a_lookup_that_came_by_an_old_symlink_is_retried_once),
		kernel_test(a_lookup_by_an_old_symlink_is_retried_while_the_guest_is_behind),
		kernel_test(a_thread_that_is_retrying_gets_no_second_estale),
		kernel_test(too_many_changes_become_one_order_to_drop_everything),
		kernel_test(the_watchers_of_a_change_that_was_not_replayed_are_told),
		kernel_test(events_that_do_not_fit_the_queue_become_an_overflow),
		kernel_test(without_fanotify_inotify_reports_the_hosts_changes_alone),
		kernel_test(a_local_directory_gets_inotify_only_once_the_guest_has_a_watcher),
		kernel_test(a_watcher_and_the_user_are_told_when_inotify_has_no_room_either),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
