#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "copy/copy.h"
#include "copy/wire.h"

static struct bh_err err;
static char folder[4096];
static int stream_fd;

static int set_up(void **unused)
{
	snprintf(folder, sizeof(folder), "%s/copy.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	stream_fd = memfd_create("stream", MFD_CLOEXEC);
	return mkdtemp(folder) ? chdir(folder) : -1;
}

static int tear_down(void **unused)
{
	close(stream_fd);
	return bh_remove_tree(AT_FDCWD, folder, &err);
}

/* NOLINTNEXTLINE(cert-env33-c) */
#define assert_shell(script) assert_int_equal(system("set -e; " script), 0)

static int receive(const char *path, const char *name)
{
	const struct copy_destination to = { path, name, 022, BH_MIB };
	int result;

	lseek(stream_fd, 0, SEEK_SET);
	result = copy_receive(stream_fd, &to, &err);
	lseek(stream_fd, 0, SEEK_SET);
	assert_int_equal(ftruncate(stream_fd, 0), 0);
	return result;
}

static int copy(const char *source, const char *destination)
{
	bh_auto(bh_freep) char *name = copy_name_of(source);

	return copy_send(source, stream_fd, &err) ?: receive(destination, name);
}

static void put_header(enum copy_type type, const char *name)
{
	const struct copy_header header = { type, (uint8_t)strlen(name), 06777 };

	bh_write_all(stream_fd, &header, sizeof(header));
	bh_write_all(stream_fd, name, header.name_size);
}

static void put_chunk(const char *text)
{
	bh_write_all(stream_fd, &(uint32_t){ (uint32_t)strlen(text) }, sizeof(uint32_t));
	bh_write_all(stream_fd, text, strlen(text));
}

static void put_file(const char *name)
{
	put_header(COPY_FILE, name);
	put_chunk("new");
	put_chunk("");
}

static void a_tree_arrives_as_it_was(void **unused)
{
	assert_shell(
		"umask 022; mkdir -p a/b/c; seq 90000 >a/big; : >a/empty; ln -s /nowhere a/link;"
		"truncate -s 9m a/sparse; chmod 500 a/big; touch -d @1234.5 a/big a/b");
	assert_int_equal(copy("a", "b"), 0);
	assert_shell(
		"diff -r --no-dereference a b; test $(stat -c %b b/sparse) = 0;"
		"list() { find $1 ! -type l -printf '%P %m %T@\\n' | sort; }; test \"$(list a)\" = \"$(list b)\"");
}

static void the_destination_is_chosen_as_by_cp(void **unused)
{
	assert_shell("mkdir a in; echo x >a/file; ln -s a/file link");
	assert_int_equal(copy("a/", "in"), 0);
	assert_int_equal(copy("a/.", "in"), 0);
	assert_int_equal(copy("link", "in"), 0);
	assert_int_equal(copy("a/file", "in/other"), 0);
	assert_int_equal(copy("a", "new/"), 0);
	assert_shell(
		"cat in/a/file in/file in/link in/other new/file >/dev/null; test ! -L in/link");
	assert_int_equal(copy("a/file", "missing/"), -ENOTDIR);
	assert_int_equal(copy("a", "in/other"), -ENOTDIR);
	assert_int_equal(copy("missing", "in"), -ENOENT);
}

static void no_name_leads_out(void **unused)
{
	static const char *const names[] = { "..", "../outside", "a/b", ".", "" };

	for (size_t i = 0; i < bh_countof(names); i++) {
		put_header(COPY_FOLDER, "");
		put_file(names[i]);
		assert_int_equal(receive("to", "."), -EPROTO);
	}
	put_file("chosen");
	assert_int_equal(receive("to", "asked"), -EPROTO);
	put_header(COPY_SYMLINK, "");
	put_chunk("outside");
	assert_int_equal(receive("to", "asked"), -EPROTO);
	assert_shell("test \"$(find . -mindepth 1)\" = ./to");
}

static void no_link_is_written_through(void **unused)
{
	assert_shell(
		"mkdir to outside; echo old >outside/file; ln -s ../outside/file to/soft; ln outside/file to/hard");
	put_header(COPY_FOLDER, "");
	put_file("soft");
	put_file("hard");
	put_header(COPY_SYMLINK, "out");
	put_chunk("../outside");
	put_header(COPY_FOLDER, "out");
	put_file("file");
	assert_int_equal(receive("to", "."), -ENOTDIR);
	assert_shell(
		"grep -q old outside/file; grep -q new to/hard; test $(stat -c %a to/soft) = 755");
}

static void a_copy_that_is_cut_short_keeps_the_old_file(void **unused)
{
	assert_shell("echo old >file");
	put_header(COPY_FILE, "");
	put_chunk("new");
	assert_int_equal(receive("file", "file"), -EPIPE);
	assert_shell("grep -q old file; test $(ls -A) = file");
}

static void a_receiver_that_is_killed_leaves_nothing(void **unused)
{
	int status;

	put_file("");
	if (fork() == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, 1 });
		signal(SIGXFSZ, SIG_DFL);
		_exit(receive("file", "file"));
	}
	wait(&status);
	assert_int_equal(WTERMSIG(status), SIGXFSZ);
	assert_shell("test -z \"$(ls -A)\"");
}

static void a_pipe_or_a_symlink_at_the_destination_is_not_replaced(void **unused)
{
	assert_shell("echo new >file; echo old >old; mkfifo pipe; ln -s old link");
	assert_int_equal(copy("file", "pipe"), -EEXIST);
	assert_int_equal(copy("file", "link"), -EEXIST);
	assert_shell("test -p pipe; test -L link; grep -q old old");
}

static void endless_files_and_folders_are_refused(void **unused)
{
	put_header(COPY_FOLDER, "");
	for (int i = 0; i < 200; i++)
		put_file("again");
	assert_int_equal(receive("wide", "."), -EFBIG);
	for (int i = 0; i < 2 * COPY_DEPTH_MAX; i++)
		put_header(COPY_FOLDER, i ? "a" : "");
	assert_true(receive("deep", ".") < 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_tree_arrives_as_it_was),
		TEST(the_destination_is_chosen_as_by_cp),
		TEST(no_name_leads_out),
		TEST(no_link_is_written_through),
		TEST(a_copy_that_is_cut_short_keeps_the_old_file),
		TEST(a_receiver_that_is_killed_leaves_nothing),
		TEST(a_pipe_or_a_symlink_at_the_destination_is_not_replaced),
		TEST(endless_files_and_folders_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
