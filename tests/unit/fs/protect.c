/* Protected files, against a guest kernel that tries every way round. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "kernel.h"
#include "policy/pattern.h"
#include "unit.h"

#define WORK "1/root/a/work"

static uint64_t work;

static uint64_t at(const char *path)
{
	char full[256];

	snprintf(full, sizeof(full), WORK "/%s", path);
	return walk(full);
}

static void protect(char *top, char *host_top)
{
	Policy__Tree tree = POLICY__TREE__INIT;

	tree.top = top;
	tree.host_top = host_top;
	tree.refused = (char **)policy_default_patterns;
	while (tree.refused[tree.n_refused])
		tree.n_refused++;
	fs_server_protect(server, &tree);
}

static void prepare(const char *script)
{
	char full[1024];

	snprintf(full, sizeof(full),
		 "mkdir -p " WORK "; mount -t tmpfs none " WORK "; cd " WORK "; %s", script);
	assert_true(host(full));
	protect("/" WORK, "/home/me/p");
	work = walk(WORK);
}

static int create(uint64_t dir, const char *name)
{
	return ask(FUSE_CREATE, dir, ARGS(create, O_RDWR, 0644), name)->error;
}

static int make_dir(uint64_t dir, const char *name)
{
	return ask(FUSE_MKDIR, dir, ARGS(mkdir, 0755), name)->error;
}

static int open_to_write(uint64_t node)
{
	uint64_t handle;

	return open_node(node, O_WRONLY, &handle);
}

static void a_protected_file_can_only_be_read(void **unused)
{
	uint64_t dir, file, other;

	prepare("mkdir d; echo kept >d/.bashrc; touch other");
	dir = at("d");
	file = at("d/.bashrc");
	other = at("other");
	const struct request requests[] = {
		{ FUSE_OPEN, file, ARGS(open, O_WRONLY) },
		{ FUSE_OPEN, file, ARGS(open, O_RDONLY | O_TRUNC) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_SIZE) },
		{ FUSE_SETATTR, file, ARGS(setattr, FATTR_MODE) },
		{ FUSE_SETXATTR, file, ARGS(setxattr, 0), "user.a" },
		{ FUSE_REMOVEXATTR, file, .name = "user.a" },
		{ FUSE_UNLINK, dir, .name = ".bashrc" },
		{ FUSE_LINK, work, ARGS(link, file), "handle" },
		{ FUSE_RENAME, dir, ARGS(rename, dir), ".bashrc", "aside" },
		{ FUSE_RENAME, work, ARGS(rename, dir), "other", ".bashrc" },
		{ FUSE_RENAME2, work, ARGS(rename2, dir, RENAME_EXCHANGE), "other", ".bashrc" },
		{ FUSE_RENAME, work, ARGS(rename, work), "d", "aside" },
		{ FUSE_CREATE, dir, ARGS(create, O_RDWR), "AGENTS.md" },
		{ FUSE_MKNOD, dir, ARGS(mknod, S_IFREG), "agents.MD" },
		{ FUSE_MKDIR, dir, ARGS(mkdir, 0), ".vscode" },
		{ FUSE_SYMLINK, dir, .name = ".zshrc", "../other" },
		{ FUSE_LINK, dir, ARGS(link, other), ".zshrc" },
	};

	for (size_t i = 0; i < bh_countof(requests); i++) {
		if (send_request(&requests[i])->error != -EPERM)
			fail_msg("request %zu was not refused", i);
	}
	assert_string_equal(read_text(file), "kept\n");
	assert_int_equal(open_to_write(other), 0);
	assert_int_equal(move(work, "other", dir, "other"), 0);
	assert_int_equal(create(walk("1/root"), ".bashrc"), 0);
}

static void git_can_work_but_its_folder_stays_put(void **unused)
{
	uint64_t git, module;

	prepare("mkdir -p .git/hooks .git/modules/m d; touch .git/config; ln -s d link");
	git = at(".git");
	module = at(".git/modules/m");
	assert_int_equal(create(git, "index.lock") ?: move(git, "index.lock", git, "index"), 0);
	assert_int_equal(create(module, "HEAD.lock") ?: move(module, "HEAD.lock", module, "HEAD"),
			 0);
	assert_int_equal(create(at(".git/hooks"), "pre-commit"), -EPERM);
	assert_int_equal(ask(FUSE_TMPFILE, at(".git/hooks"), ARGS(create, O_RDWR), "/")->error,
			 -EPERM);
	assert_int_equal(move(work, ".git", work, "aside"), -EPERM);

	/* Each of these would let a config be written under another name. */
	assert_int_equal(make_dir(at("d"), "g") ?: create(at("d/g"), "config"), 0);
	assert_int_equal(move(at("d"), "g", at("d"), ".git"), -EPERM);
	assert_int_equal(move(at("d"), "g", module, "sub"), -EPERM);
	assert_int_equal(move(work, "link", module, "sub"), -EPERM);
	assert_int_equal(move(at(".git/modules"), "m", work, "m"), -EPERM);
	assert_int_equal(ask(FUSE_SYMLINK, at("d"), .name = ".git", "g")->error, -EPERM);
	assert_int_equal(ask(FUSE_SYMLINK, module, .name = "sub", "../../../d/g")->error, -EPERM);
	assert_int_equal(ask(FUSE_LINK, module, ARGS(link, at("link")), "sub")->error, -EPERM);
	assert_int_equal(create(at("d"), ".git"), -EPERM);
	assert_int_equal(move(work, "d", work, "e"), 0);
}

static void other_names_of_a_protected_file_are_protected(void **unused)
{
	prepare("mkdir -p .git scripts/hooks dot real; touch .zshrc dot/rc free real/check;"
		"ln .zshrc hard; ln free twin;"
		"ln -s dot via; ln -s via/rc .bashrc; ln -s /home/me/p/later .profile;"
		"ln -s ../scripts/hooks .git/hooks; ln -s ../../real/check scripts/hooks/pre-push;"
		"mkdir sub store; ln -s ../store sub/.git; ln -s .envrc .envrc");
	assert_int_equal(open_to_write(at("hard")), -EPERM);
	assert_int_equal(open_to_write(at("dot/rc")), -EPERM);
	assert_int_equal(open_to_write(at("real/check")), -EPERM);
	assert_int_equal(create(work, "later"), -EPERM);
	assert_int_equal(create(at("scripts/hooks"), "pre-commit"), -EPERM);
	assert_int_equal(create(at("store"), "config"), -EPERM);
	assert_int_equal(ask(FUSE_UNLINK, work, .name = "via")->error, -EPERM);
	assert_int_equal(move(work, "scripts", work, "aside"), -EPERM);

	assert_int_equal(open_to_write(at("twin")), 0);
	assert_int_equal(create(at("store"), "index") ?: create(at("dot"), "other"), 0);
}

static void a_handle_for_reading_changes_nothing_protected(void **unused)
{
	uint64_t file, other, handle;

	prepare("touch .bashrc CLAUDE.md; ln CLAUDE.md notes");
	file = at(".bashrc");
	assert_int_equal(open_node(file, O_RDONLY, &handle), 0);
	assert_int_equal(ask(FUSE_SETATTR, file,
			     ARGS(setattr, FATTR_FH | FATTR_SIZE | FATTR_MODE, .fh = handle))
				 ->error,
			 -EPERM);
	assert_true(host("test $(stat -c %a " WORK "/.bashrc) != 0"));

	other = at("notes");
	assert_int_equal(open_node(other, O_RDONLY, &handle), 0);
	assert_int_equal(ask(FUSE_UNLINK, work, .name = "notes")->error, 0);
	assert_int_equal(open_to_write(other), -EPERM);
}

static void no_bare_repository_can_be_made(void **unused)
{
	uint64_t dir;

	prepare("mkdir -p .git/logs .git/objects .git/refs/remotes/o .git/worktrees/w/modules/m; touch free .git/HEAD .git/lock");
	dir = at(".git/refs/remotes/o");
	assert_int_equal(create(dir, "HEAD") ?: make_dir(dir, "objects") ?: create(dir, "config"), 0);
	assert_int_equal(make_dir(dir, "refs"), -EPERM);
	assert_int_equal(move(dir, "config", dir, "refs"), -EPERM);
	assert_int_equal(ask(FUSE_UNLINK, dir, .name = "HEAD")->error ?: make_dir(dir, "refs"), 0);
	assert_int_equal(create(dir, "HEAD"), -EPERM);
	assert_int_equal(create(dir, "commondir"), -EPERM);
	assert_int_equal(move(at(".git"), "lock", at(".git"), "HEAD"), 0);
	assert_int_equal(create(at(".git/worktrees/w/modules/m"), "HEAD"), 0);
	assert_int_equal(create(at(".git/worktrees/w/modules/m"), "config"), -EPERM);
	assert_int_equal(create(work, "HEAD"), -EPERM);
	assert_int_equal(move(work, "free", work, "HEAD"), -EPERM);
	assert_int_equal(create(at(".git/logs"), "HEAD") ?: create(work, "head"), 0);
	assert_int_equal(move(at(".git"), "logs", work, "bare"), -EPERM);
}

static void a_repository_gets_its_head_back(void **unused)
{
	prepare("mkdir -p .git/objects .git/refs; touch .git/HEAD");
	assert_int_equal(move(at(".git"), "HEAD", at(".git"), "old"), 0);
	assert_int_equal(move(at(".git"), "old", at(".git"), "HEAD"), 0);
	assert_int_equal(ask(FUSE_UNLINK, at(".git"), .name = "HEAD")->error, 0);
	assert_int_equal(create(at(".git"), "HEAD"), 0);
}

static void no_repository_is_completed_at_the_end_of_a_symlink(void **unused)
{
	prepare("mkdir -p .git/x/objects; touch .git/x/HEAD; ln -s x/refs .git/l");
	assert_int_equal(make_dir(at(".git/x"), "refs"), -EPERM);
}

static void a_plain_file_may_have_the_name_of_a_folder_on_the_way(void **unused)
{
	prepare("mkdir d; touch .config.tmp");
	assert_int_equal(move(work, ".config.tmp", work, ".config"), 0);
	assert_int_equal(open_to_write(at(".config")) ?: move(work, ".config", work, "old"), 0);
	assert_int_equal(move(work, "d", work, ".config"), -EPERM);
	assert_int_equal(ask(FUSE_SYMLINK, work, .name = ".config", "d")->error, -EPERM);
}

static pthread_t racer;

static void *make_late_folder(void *unused)
{
	return make_dir(work, "late") == 0 ? &racer : NULL;
}

/* Takes the C library's place, to send another request between the check and the move. */
int renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
	if (bh_streq(from, "late")) {
		assert_int_equal(pthread_create(&racer, NULL, make_late_folder, NULL), 0);
		usleep(200000); /* for it to get through, if it can */
	}
	return (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags);
}

static void no_folder_slips_into_a_move_that_was_checked_without_it(void **unused)
{
	void *made;

	prepare("mkdir -p .git/modules/m");
	assert_int_equal(move(work, "late", at(".git/modules/m"), "sub"), -ENOENT);
	pthread_join(racer, &made);
	assert_non_null(made);
}

static void a_lifted_rule_is_forgotten_but_its_open_folders_stay_shut(void **unused)
{
	uint64_t dir;

	prepare("mkdir d");
	dir = at("d");
	fs_server_unprotect(server, "/11");
	assert_int_equal(create(dir, ".bashrc"), -EPERM);
	assert_true(host("umount -l " WORK));
	fs_server_unprotect(server, "/1");
	assert_true(create(dir, ".bashrc") < 0);
	assert_true(host("touch " WORK "/.bashrc"));
	assert_int_equal(open_to_write(at(".bashrc")), 0);
}

static void a_deep_folder_stops_only_what_lies_beyond_the_limit(void **unused)
{
	uint64_t dir;

	prepare("mkdir -p $(yes d | head -n 200 | paste -sd/)");
	dir = work;
	for (int depth = 0; depth < 200; depth++) {
		assert_int_equal(create(dir, "f"), depth < 128 ? 0 : -EPERM);
		dir = ask(FUSE_LOOKUP, dir, .name = "d")->entry.nodeid;
	}
}

static void too_many_symlinks_to_follow_stop_every_change(void **unused)
{
	prepare("mkdir .vscode; cd .vscode; seq -f ../t%g 1400 | xargs ln -s -t .");
	assert_int_equal(create(work, "t1400"), -EPERM);
	assert_int_equal(create(work, "free"), -EPERM);
}

static void a_rule_may_come_before_its_mount_and_may_be_for_one_file(void **unused)
{
	protect("/later", "/home/me/p");
	protect("/single", "/home/me/single");
	assert_int_equal(create(ROOT, "elsewhere"), 0);
	assert_true(host("mkdir later; mount -t tmpfs none later; ln -s rc later/.bashrc;"
			 "touch single ../single; mount --bind ../single single"));
	assert_int_equal(create(walk("later"), "rc"), -EPERM);
	assert_int_equal(open_to_write(walk("single")), 0);
}

static void the_tree_cannot_be_moved_from_under_its_rule(void **unused)
{
	uint64_t dir;

	prepare("mkdir d");
	dir = at("d");
	assert_int_equal(move(walk("1/root"), "a", walk("1/root"), "b"), -EPERM);
	assert_int_equal(create(dir, "free"), 0);
	assert_true(host("umount -l " WORK));
	assert_true(create(dir, ".bashrc") < 0);
}

static void each_refusal_is_reported_with_its_path(void **unused)
{
	char path[64] = { 0 };
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
	fs_server_report_refusals(server, pair[1]);
	prepare("mkdir d");
	assert_int_equal(create(at("d"), "CLAUDE.md"), -EPERM);
	assert_true(read(pair[0], path, sizeof(path) - 1) > 0);
	assert_string_equal(path, "/" WORK "/d/CLAUDE.md");
	close(pair[0]);
	assert_int_equal(create(work, "CLAUDE.md"), -EPERM);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(a_protected_file_can_only_be_read),
		kernel_test(git_can_work_but_its_folder_stays_put),
		kernel_test(other_names_of_a_protected_file_are_protected),
		kernel_test(a_handle_for_reading_changes_nothing_protected),
		kernel_test(no_bare_repository_can_be_made),
		kernel_test(a_repository_gets_its_head_back),
		kernel_test(no_repository_is_completed_at_the_end_of_a_symlink),
		kernel_test(a_plain_file_may_have_the_name_of_a_folder_on_the_way),
		kernel_test(no_folder_slips_into_a_move_that_was_checked_without_it),
		kernel_test(a_lifted_rule_is_forgotten_but_its_open_folders_stay_shut),
		kernel_test(a_deep_folder_stops_only_what_lies_beyond_the_limit),
		kernel_test(too_many_symlinks_to_follow_stop_every_change),
		kernel_test(a_rule_may_come_before_its_mount_and_may_be_for_one_file),
		kernel_test(the_tree_cannot_be_moved_from_under_its_rule),
		kernel_test(each_refusal_is_reported_with_its_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
