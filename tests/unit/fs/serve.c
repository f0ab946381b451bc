/* What an honest guest relies on, where it takes a look inside the protocol to show it. */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "kernel.h"
#include "unit.h"

/* Calls visit for each entry of one reply, and returns the offset to go on from; 0 at the end. */
static uint64_t list_some(uint64_t dir, uint64_t offset,
			  void (*visit)(uint64_t dir, const char *name, uint64_t node))
{
	bh_auto(bh_freep) struct reply *reply = bh_new(struct reply);

	*reply = *ask(FUSE_READDIRPLUS, dir, ARGS(read, 0, offset, 4096));
	assert_int_equal(reply->error, 0);
	offset = 0;
	for (size_t at = 0; at < reply->size;) {
		const struct fuse_direntplus *entry = (void *)(reply->text + at);
		bh_auto(bh_freep) char *name = strndup(entry->dirent.name, entry->dirent.namelen);

		if (entry->entry_out.nodeid)
			visit(dir, name, entry->entry_out.nodeid);
		offset = entry->dirent.off;
		at += FUSE_DIRENTPLUS_SIZE(entry);
	}
	return offset;
}

static void list_all(uint64_t dir, void (*visit)(uint64_t dir, const char *name, uint64_t node))
{
	for (uint64_t offset = 0; (offset = list_some(dir, offset, visit));)
		continue;
}

static uint64_t *seen;
static size_t seen_count;

static void visit_tree(uint64_t dir, const char *name, uint64_t node)
{
	if (name[0] == 'd')
		list_all(node, visit_tree);
	else
		seen[seen_count++] = node;
}

static void half_a_million_files_stay_known_with_1024_descriptors(void **unused)
{
	enum {
		DIRS = 2000,
		FILES = 250
	};
	char path[64];

	for (int i = 0; i < DIRS * FILES; i++) {
		snprintf(path, sizeof(path), "/mnt/share/d%d", i / FILES);
		assert_true(i % FILES || mkdir(path, 0755) == 0);
		snprintf(path, sizeof(path), "/mnt/share/d%d/f%d", i / FILES, i);
		assert_int_equal(mknod(path, S_IFREG, 0), 0);
	}
	seen = bh_alloc((size_t)DIRS * FILES, sizeof(*seen));
	list_all(ROOT, visit_tree);
	assert_int_equal(seen_count, DIRS * FILES);
	assert_in_range(count_descriptors(), 0, 160);
	for (size_t i = 0; i < seen_count; i += 101)
		assert_string_equal(read_text(seen[i]), "");
	free(seen);
}

static void visit_and_remove(uint64_t dir, const char *name, uint64_t node)
{
	assert_int_equal(ask(FUSE_UNLINK, dir, .name = name)->error, 0);
}

static void visit_nothing(uint64_t dir, const char *name, uint64_t node)
{
}

static void a_listing_skips_nothing_while_the_directory_shrinks(void **unused)
{
	uint64_t dir, offset = 0;

	assert_true(host("mkdir -p ../l/d ../u ../w o; (cd ../l/d; seq 500 | xargs touch);"
			 "mount -t overlay -o lowerdir=../l,upperdir=../u,workdir=../w none o"));
	dir = walk("o/d");
	while ((offset = list_some(dir, offset, visit_and_remove))) {
		assert_in_range(offset, 1, INT32_MAX);
		list_all(dir, visit_nothing);
	}
	assert_true(host("rmdir o/d"));
}

static char last_listed[16];

static void count_entry(uint64_t dir, const char *name, uint64_t node)
{
	snprintf(last_listed, sizeof(last_listed), "%s", name);
	seen_count++;
}

static void a_listing_repeats_nothing_when_its_last_entry_goes(void **unused)
{
	uint64_t offset;
	char last[32];

	assert_true(host("seq 100 | xargs touch"));
	list_all(ROOT, count_entry);
	seen_count = 0;
	snprintf(last, sizeof(last), "/mnt/share/%s", last_listed);
	offset = list_some(ROOT, 0, count_entry);
	assert_int_equal(unlink(last), 0);
	while (offset)
		offset = list_some(ROOT, offset, count_entry);
	assert_int_equal(seen_count, 99);
}

static void ids_outlast_renames_and_the_descriptor_cache(void **unused)
{
	uint64_t dir, file;

	assert_true(host("mkdir -p a/b; echo text >a/b/f; seq -f d%g 300 | xargs mkdir"));
	dir = walk("a/b");
	file = walk("a/b/f");
	assert_int_equal(move(ROOT, "a", walk("d1"), "c"), 0);
	list_all(ROOT, visit_nothing);
	assert_string_equal(read_text(file), "text\n");
	assert_int_equal(walk("d1/c/b"), dir);
}

static void a_reused_inode_number_is_another_node(void **unused)
{
	uint64_t old;

	/* Without a journal, ext4 would avoid a number that was freed in an earlier second. */
	assert_true(host("truncate -s 8M ../disk; mkfs.ext4 -q -I 256 -j ../disk; mkdir e;"
			 "mount -o loop ../disk e; echo old >e/f; stat -c %i e/f >../ino"));
	old = walk("e/f");
	assert_true(host("rm e/f; sleep 0.02; echo new >e/f; stat -c %i e/f | cmp - ../ino"));
	assert_null(read_text(old));
	assert_int_not_equal(walk("e/f"), old);
}

static void inode_numbers_are_distinct_across_file_systems(void **unused)
{
	uint64_t a, b;

	assert_true(host("for d in a b; do mkdir $d; mount -t tmpfs none $d; touch $d/f; done;"
			 "test $(stat -c %i a/f) = $(stat -c %i b/f)"));
	a = ask(FUSE_GETATTR, walk("a/f"))->attr.attr.ino;
	b = ask(FUSE_GETATTR, walk("b/f"))->attr.attr.ino;
	assert_int_not_equal(a, b);
	assert_int_equal((uint32_t)a, (uint32_t)b);
}

static void a_file_is_one_node_through_every_mount(void **unused)
{
	uint64_t file, handle;

	assert_true(host("mkdir ro rw ../v; touch ../v/f single; mount --bind ../v rw;"
			 "mount --bind -o ro ../v ro; mount --bind -o ro ../v/f single"));
	file = walk("rw/f");
	assert_int_equal(walk("ro/f"), file);
	assert_int_equal(walk("single"), file);
	assert_int_not_equal(walk("ro"), walk("rw"));
	assert_int_equal(open_node(file, O_WRONLY, &handle), 0);
	assert_int_equal(ask(FUSE_LINK, walk("rw"), ARGS(link, file), "g")->error, 0);
}

static void a_write_to_a_lower_hard_link_lands_under_its_own_name(void **unused)
{
	uint64_t a, handle;

	assert_true(host(
		"mkdir ../l ../u ../w o; printf old >../l/a; ln ../l/a ../l/b;"
		"mount -t overlay -o lowerdir=../l,upperdir=../u,workdir=../w,index=off none o"));
	a = walk("o/a");
	assert_int_not_equal(walk("o/b"), a);
	assert_int_equal(open_node(a, O_WRONLY, &handle), 0);
	assert_int_equal(write_text(a, handle, "new"), 0);
	assert_int_equal(walk("o/a"), a);
	assert_true(host("test $(cat o/a o/b) = newold"));
}

static void upper_hard_links_become_one_node_when_written(void **unused)
{
	uint64_t a, b, handle;

	assert_true(host("mkdir ../l ../u ../w o; touch ../u/a; ln ../u/a ../u/b;"
			 "mount -t overlay -o lowerdir=../l,upperdir=../u,workdir=../w none o"));
	a = walk("o/a");
	b = walk("o/b");
	assert_int_equal(open_node(a, O_WRONLY, &handle), 0);
	assert_int_equal(open_node(b, O_RDONLY, &handle), -ESTALE);
	assert_int_equal(walk("o/b"), a);
}

static void creating_what_the_host_just_made_opens_it_only_for_its_owner(void **unused)
{
	assert_true(host("echo text >f; chown 7 f"));
	assert_int_equal(
		ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR | O_TRUNC), "f", .uid = 8)->error,
		-ESTALE);
	assert_int_equal(
		ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR | O_EXCL), "f", .uid = 7)->error,
		-EEXIST);
	assert_int_equal(
		ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR), "f", .uid = 7)->entry.attr.size, 5);
}

static void an_empty_chown_clears_set_id_bits_only_for_the_owner(void **unused)
{
	assert_true(host("touch f; chown 7 f; chmod 4755 f"));
	assert_int_equal(ask(FUSE_SETATTR, walk("f"), ARGS(setattr, 0), .uid = 8)->attr.attr.mode,
			 S_IFREG | 04755);
	assert_int_equal(ask(FUSE_SETATTR, walk("f"), ARGS(setattr, 0), .uid = 7)->attr.attr.mode,
			 S_IFREG | 0755);
}

static void new_files_belong_to_the_caller_whatever_its_groups(void **unused)
{
	assert_true(host("mkdir -m 2770 team; chown 5:6 team"));
	assert_int_equal(
		ask(FUSE_MKDIR, walk("team"), ARGS(mkdir, 0777, 027), "d", .uid = 7, .gid = 8)
			->error,
		0);
	assert_int_equal(
		ask(FUSE_CREATE, ROOT, ARGS(create, O_RDWR, 0666, 077), "f", .uid = 9, .gid = 8)
			->error,
		0);
	assert_int_equal(
		ask(FUSE_SYMLINK, ROOT, .name = "l", "f", .uid = UINT32_MAX, .gid = UINT32_MAX)
			->error,
		0);
	assert_true(host(
		"test \"$(stat -c %u:%g:%a team/d f l | xargs)\" = '7:6:2750 9:8:600 0:0:777'"));
}

static void a_write_clears_set_id_bits_when_asked_and_capabilities_always(void **unused)
{
	uint64_t file, handle;

	assert_true(host("touch f; chmod 6755 f; setcap cap_net_raw+p f"));
	file = walk("f");
	assert_int_equal(open_node(file, O_WRONLY, &handle), 0);
	assert_int_equal(write_text(file, handle, "x"), 0);
	assert_true(host("test $(stat -c %a f)$(getcap f) = 6755"));
	assert_int_equal(
		ask(FUSE_WRITE, file, ARGS(write, handle, 0, 1, FUSE_WRITE_KILL_SUIDGID), "x")
			->error,
		0);
	assert_int_equal(ask(FUSE_GETATTR, file)->attr.attr.mode, S_IFREG | 0755);
}

static void *open_to_write(void *node)
{
	uint64_t handle;

	return open_node(*(uint64_t *)node, O_WRONLY, &handle) == 0 ? node : NULL;
}

/* A lease makes an open block, and tells its holder when one does. */
static void a_blocked_request_stalls_no_other(void **unused)
{
	bh_auto(bh_closep) int fd = open("/mnt/share/f", O_RDONLY | O_CREAT, 0644);
	uint64_t file = walk("f");
	struct bh_err err;
	pthread_t thread;
	void *result;

	signal(SIGIO, SIG_IGN);
	assert_int_equal(fcntl(fd, F_SETLEASE, F_RDLCK), 0);
	assert_int_equal(bh_thread_start(&thread, open_to_write, &file, &err), 0);
	while (fcntl(fd, F_GETLEASE) == F_RDLCK)
		sched_yield();
	assert_int_equal(ask(FUSE_GETATTR, file)->error, 0);
	assert_int_equal(move(ROOT, "f", ROOT, "g"), 0);
	assert_int_equal(pthread_tryjoin_np(thread, &result), EBUSY);
	assert_int_equal(fcntl(fd, F_SETLEASE, F_UNLCK), 0);
	pthread_join(thread, &result);
	assert_non_null(result);
}

static sem_t renamed, resumed;

/* Takes the C library's place, to hold the server just after it has moved something to "held". */
int renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
	int result = (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags);

	if (bh_streq(to, "held")) {
		sem_post(&renamed);
		sem_wait(&resumed);
	}
	return result;
}

static void *move_to_held(void *dir)
{
	return move(*(uint64_t *)dir, "f", *(uint64_t *)dir, "held") == 0 ? dir : NULL;
}

static void a_blocked_rename_stalls_only_those_who_need_its_result(void **unused)
{
	uint64_t dir, moved, gone;
	pthread_t threads[2];
	struct bh_err err;
	void *result;

	assert_true(host("mkdir d; touch d/f gone"));
	dir = walk("d");
	moved = walk("d/f");
	gone = walk("gone");
	assert_true(host("rm gone"));
	assert_int_equal(sem_init(&renamed, 0, 0) ?: sem_init(&resumed, 0, 0), 0);
	assert_int_equal(bh_thread_start(&threads[0], move_to_held, &dir, &err), 0);
	sem_wait(&renamed);
	assert_int_equal(bh_thread_start(&threads[1], open_to_write, &moved, &err), 0);
	assert_int_equal(ask(FUSE_GETATTR, gone)->error, -ESTALE);
	assert_int_equal(walk("d/f"), 0);
	assert_int_equal(pthread_tryjoin_np(threads[1], &result), EBUSY);
	sem_post(&resumed);
	for (size_t i = 0; i < bh_countof(threads); i++) {
		pthread_join(threads[i], &result);
		assert_non_null(result);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(half_a_million_files_stay_known_with_1024_descriptors),
		kernel_test(a_listing_skips_nothing_while_the_directory_shrinks),
		kernel_test(a_listing_repeats_nothing_when_its_last_entry_goes),
		kernel_test(ids_outlast_renames_and_the_descriptor_cache),
		kernel_test(a_reused_inode_number_is_another_node),
		kernel_test(inode_numbers_are_distinct_across_file_systems),
		kernel_test(a_file_is_one_node_through_every_mount),
		kernel_test(a_write_to_a_lower_hard_link_lands_under_its_own_name),
		kernel_test(upper_hard_links_become_one_node_when_written),
		kernel_test(creating_what_the_host_just_made_opens_it_only_for_its_owner),
		kernel_test(an_empty_chown_clears_set_id_bits_only_for_the_owner),
		kernel_test(new_files_belong_to_the_caller_whatever_its_groups),
		kernel_test(a_write_clears_set_id_bits_when_asked_and_capabilities_always),
		kernel_test(a_blocked_request_stalls_no_other),
		kernel_test(a_blocked_rename_stalls_only_those_who_need_its_result),
	};

	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 });
	return cmocka_run_group_tests(tests, NULL, NULL);
}
