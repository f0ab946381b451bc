/* Held changes and hidden files: what the guest sees, and what the host keeps. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/message.h"
#include "kernel.h"
#include "policy/policy.h"
#include "protocol/held.h"
#include "unit.h"

#define WORK "1/root/work"
#define HOST_TOP "/home/me/p"
#define S HELD_STORE

static Policy__File *policy_file(bool hold)
{
	Policy__File *file = bh_message_new(&policy__file__descriptor);

	file->has_hold = file->has_hide_env_files = file->hide_env_files = true;
	file->hold = hold;
	return file;
}

static bool in_work(const char *script)
{
	bh_auto(bh_freep) char *whole = bh_format("set -e; cd " WORK "; %s", script);

	return host(whole);
}

/* Starts a run under a policy file, which it takes. */
static void start_run(Policy__File *file)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	bh_auto(bh_message_freep) Policy__Tree *tree = NULL;

	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "the test", file);
	tree = policy_tree(policy, HOST_TOP, true);
	tree->top = bh_strdup("/" WORK);
	fs_server_reset(server);
	fs_server_unprotect(server, "/1");
	fs_server_protect(server, tree);
	kernel_mount();
}

static void prepare_with(Policy__File *file, const char *script)
{
	assert_true(host("mkdir -p " WORK "; mount -t tmpfs none " WORK) && in_work(script));
	start_run(file);
}

static void prepare(const char *script)
{
	prepare_with(policy_file(true), script);
}

static uint64_t at(const char *path)
{
	bh_auto(bh_freep) char *whole = bh_format(WORK "%s%s", *path ? "/" : "", path);

	return walk(whole);
}

static uint64_t parent(const char *path)
{
	bh_auto(bh_freep) char *dir =
		bh_format("%.*s", (int)((strrchr(path, '/') ?: path) - path), path);

	return at(dir);
}

/* Does what "echo >" does. */
static int put(const char *path, const char *text)
{
	uint64_t node = at(path), handle = 0;
	struct reply *made =
		node ? NULL
		     : ask(FUSE_CREATE, parent(path), ARGS(create, O_WRONLY, 0644), basename(path));
	int error = made ? made->error : open_node(node, O_WRONLY | O_TRUNC, &handle);

	if (made) {
		node = made->entry.nodeid;
		handle = made->created.fh;
	}
	return error ?: write_text(node, handle, text) ?: release(node, handle);
}

static int make_dir(const char *path)
{
	return ask(FUSE_MKDIR, parent(path), ARGS(mkdir, 0755), basename(path))->error;
}

static int make_link(const char *path, const char *target)
{
	return ask(FUSE_SYMLINK, parent(path), .name = basename(path), target)->error;
}

static int rm(const char *path)
{
	return ask(FUSE_UNLINK, parent(path), .name = basename(path))->error;
}

static int rm_dir(const char *path)
{
	return ask(FUSE_RMDIR, parent(path), .name = basename(path))->error;
}

static int mv(const char *from, const char *to)
{
	return move(parent(from), basename(from), parent(to), basename(to));
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Returns the names in a folder, sorted, with a space after each. */
static const char *ls(const char *path)
{
	struct reply *reply = ask(FUSE_READDIR, at(path), ARGS(read, .size = 8192));
	static char text[1024];
	char names[16][64], *end = text;
	size_t count = 0;

	assert_int_equal(reply->error, 0);
	for (size_t offset = 0; offset < reply->size;) {
		const struct fuse_dirent *entry = (void *)(reply->text + offset);

		snprintf(names[count++], sizeof(names[0]), "%.*s", (int)entry->namelen,
			 entry->name);
		offset += FUSE_DIRENT_SIZE(entry);
	}
	qsort(names, count, sizeof(names[0]), compare_names);
	*end = '\0';
	for (size_t i = 2; i < count; i++)
		end = stpcpy(stpcpy(end, names[i]), " ");
	return text;
}

#define ok(call) assert_int_equal(call, 0)
#define guest_reads(path, text) assert_string_equal(read_text(at(path)) ?: "(nothing)", text)
#define on_host(script) assert_true(in_work(script))
/* The host's files outside the stores, each with its content. */
#define host_has(files)                                                                    \
	on_host("found=$(find . -name " S " -prune -o ! -type d -print | LC_ALL=C sort | " \
		"while read f; do echo ${f#./}=$(cat $f); done | xargs); "                 \
		"[ \"$found\" = '" files "' ] || { echo \"# the host has $found\"; false; }")
#define nothing_is_held() on_host("[ -z \"$(find . -name " S ")\" ]")

static void the_guest_reads_back_what_the_host_never_sees(void **unused)
{
	prepare("mkdir -p .git/hooks/d; for f in CLAUDE.md .envrc .git/config .git/hooks/d/a; do "
		"echo old >$f; done");
	ok(put("CLAUDE.md", "new") ?: put(".npmrc", "new") ?: put("code", "new") ?: rm(".envrc"));
	ok(put(".git/config.lock", "new") ?: mv(".git/config.lock", ".git/config"));
	ok(put(".git/hooks/d/a", "new") ?: put(".git/hooks/pre-push", "new"));
	ok(make_dir(".vscode") ?: put(".vscode/tasks.json", "new"));
	for (int run = 0; run < 2; run++) {
		guest_reads(".git/hooks/d/a", "new");
		guest_reads("CLAUDE.md", "new");
		guest_reads(".git/config", "new");
		guest_reads(".vscode/tasks.json", "new");
		assert_string_equal(ls(""), ".git .npmrc .vscode CLAUDE.md code ");
		assert_string_equal(ls(".git/hooks"), "d pre-push ");
		start_run(policy_file(true));
	}
	host_has(".envrc=old .git/config=old .git/hooks/d/a=old CLAUDE.md=old code=new");
	on_host("ls " S "/.gitignore " S "/.envrc.gone " S "/.vscode.new/tasks.json .git/" S
		"/hooks.dir/d.dir/a.new >/dev/null; [ $(ls -A .git/hooks) = d ]");
}

static void a_copy_keeps_its_node_its_readers_and_its_attributes(void **unused)
{
	uint64_t node, reader, writer;
	struct reply *reply;

	prepare("echo old >.bashrc; chmod 751 .bashrc; touch -d @1000 .bashrc");
	node = at(".bashrc");
	ok(open_node(node, O_RDONLY, &reader));
	ok(ask(FUSE_SETATTR, node, ARGS(setattr, FATTR_MODE, .mode = 0751))->error);
	nothing_is_held();
	assert_int_equal(ask(FUSE_SETATTR, node,
			     ARGS(setattr, FATTR_FH | FATTR_SIZE | FATTR_MODE, .fh = reader))
				 ->error,
			 -EPERM);
	ok(open_node(node, O_WRONLY, &writer));
	reply = ask(FUSE_GETATTR, node);
	assert_int_equal(reply->attr.attr.mode, S_IFREG | 0751);
	assert_int_equal(reply->attr.attr.mtime, 1000);
	ok(write_text(node, writer, "N"));
	assert_memory_equal(ask(FUSE_READ, node, ARGS(read, reader, .size = 9))->text, "Nld\n", 4);
	assert_int_equal(at(".bashrc"), node);
	ok(ask(FUSE_SETATTR, node, ARGS(setattr, FATTR_MODE, .mode = 0600))->error);
	on_host("[ $(stat -c %a.%Y .bashrc)$(cat .bashrc) = 751.1000old ]");
}

static void a_protected_folder_takes_only_the_attributes_that_it_has(void **unused)
{
	uint8_t acl[] = { 2, 0, 0, 0, 1, 0, 7,	0, 0, 0, 0, 0, 4, 0,
			  5, 0, 0, 0, 0, 0, 32, 0, 5, 0, 0, 0, 0, 0 };
	struct request set_acl = { FUSE_SETXATTR,
				   0,
				   ARGS(setxattr, sizeof(acl)),
				   "system.posix_acl_access",
				   .data = acl,
				   .data_size = sizeof(acl) };
	uint64_t dir;

	prepare("mkdir -m 755 .vscode; touch -d @1000 .vscode");
	dir = set_acl.node = at(".vscode");
	ok(ask(FUSE_SETATTR, dir, ARGS(setattr, FATTR_MODE | FATTR_MTIME, .mode = 0755))->error);
	ok(ask(FUSE_REMOVEXATTR, dir, .name = "system.posix_acl_default")->error);
	ok(send_request(&set_acl)->error);
	acl[22] = 7;
	assert_int_equal(send_request(&set_acl)->error, -EPERM);
	assert_int_equal(ask(FUSE_SETATTR, dir, ARGS(setattr, FATTR_MODE, .mode = 0777))->error,
			 -EPERM);
	on_host("[ $(stat -c %a.%Y .vscode) = 755.1000 ]");
}

static void a_store_goes_with_its_last_entry_and_is_out_of_reach(void **unused)
{
	prepare("mkdir -p .claude/a; touch plain");
	ok(put(".claude/a/b", "x") ?: make_dir("d") ?: put("d/.npmrc", "x"));
	assert_int_equal(at(S), 0);
	assert_int_equal(make_dir(S), -EPERM);
	assert_int_equal(put(".BULKHEAD-held-2", "x"), -EPERM);
	assert_int_equal(mv("plain", ".claude/" S), -EPERM);
	assert_int_equal(rm_dir(S), -ENOENT);
	assert_int_equal(mv(S, "out"), -ENOENT);
	assert_int_equal(rm_dir("d"), -ENOTEMPTY);
	ok(rm("d/.npmrc") ?: rm_dir("d") ?: mv(".claude/a/b", "b"));
	nothing_is_held();
	host_has("b=x plain=");
}

static void a_removed_repository_can_be_made_again(void **unused)
{
	uint64_t old;

	prepare("mkdir -p .git/hooks; echo old | tee .git/config .git/hooks/h >.git/HEAD");
	old = at(".git");
	assert_int_equal(rm_dir(".git/hooks"), -ENOTEMPTY);
	ok(rm(".git/hooks/h") ?: rm_dir(".git/hooks") ?: rm(".git/config") ?: rm(".git/HEAD"));
	ok(rm_dir(".git"));
	assert_string_equal(ls(""), "");
	ok(put(".git", "gitdir") ?: rm(".git") ?: make_dir(".git") ?: make_dir(".git/hooks"));
	assert_int_not_equal(at(".git"), old);
	assert_string_equal(ls(".git"), "hooks ");
	assert_string_equal(ls(".git/hooks"), "");
	ok(put(".git/config", "new") ?: rm(".git/config"));
	assert_int_equal(at(".git/config"), 0);
	host_has(".git/config=old .git/hooks/h=old");
}

static void a_folder_moves_and_leaves_protected_files_to_the_host(void **unused)
{
	uint64_t dir, file;

	prepare("mkdir -p a/.vscode a/src; echo 1 >a/.vscode/s; echo 2 >a/CLAUDE.md; echo 3 >a/src/f");
	dir = at("a/.vscode");
	file = at("a/CLAUDE.md");
	ok(mv("a", "b"));
	assert_string_equal(read_text(file), "2\n");
	ok(ask(FUSE_LOOKUP, dir, .name = "s")->error);
	assert_int_equal(at("b/.vscode"), dir);
	assert_string_equal(ls(""), "b ");
	host_has("a/.vscode/s=1 a/CLAUDE.md=2 b/src/f=3");
	assert_int_equal(mv("b", "b/src/in"), -EINVAL);
	ok(mv("b", "a") ?: put("a/.vscode/s", "new") ?: mv("a/CLAUDE.md", "notes"));
	assert_string_equal(ls("a"), ".vscode src ");
	host_has("a/.vscode/s=1 a/CLAUDE.md=2 a/src/f=3 notes=2");
}

static void no_move_or_link_brings_a_protected_name_to_the_host(void **unused)
{
	prepare("mkdir -p node_modules/p/.idea x/workflows g; echo 1 >x/workflows/ci; echo 2 >g/config;"
		"echo 3 >f; echo old >.envrc");
	ok(put("node_modules/p/.idea/m", "4") ?: put("node_modules/p/.env", "5"));
	ok(mv("node_modules/p", "node_modules/q"));
	nothing_is_held();
	ok(make_link(".github", "x") ?: rm(".github") ?: mv("x", ".github") ?: mv("g", ".git"));
	ok(mv("node_modules/q", "q") ?: make_link(".git/COMMIT_EDITMSG", "../.envrc"));
	ok(make_dir(".claude") ?: put(".claude/AGENTS.md", "6") ?: mv(".claude", "open"));
	ok(ask(FUSE_LINK, at(""), ARGS(link, at("f")), ".zshrc")->error);
	ok(ask(FUSE_LINK, at(""), ARGS(link, at(".envrc")), "twin")->error ?: put("twin", "7"));
	assert_int_equal(
		ask(FUSE_RENAME2, at(""), ARGS(rename2, at(""), RENAME_EXCHANGE), "f", ".envrc")
			->error,
		-EINVAL);
	guest_reads(".github/workflows/ci", "1\n");
	guest_reads("q/.idea/m", "4");
	guest_reads("open/AGENTS.md", "6");
	guest_reads(".envrc", "7");
	host_has(".envrc=old f=3 twin=7");
}

static void other_names_of_a_protected_file_are_held(void **unused)
{
	Policy__File *file = policy_file(true);

	bh_strings_add(&file->hold_paths, &file->n_hold_paths, HOST_TOP "/a/b/c");
	prepare_with(file, "mkdir .git scripts; ln -s ../scripts .git/hooks; echo old >.zshrc;"
			   "ln .zshrc hard; echo old >rc; ln -s rc .bashrc");
	ok(put("scripts/pre-commit", "new") ?: put("hard", "new") ?: put("rc", "new"));
	ok(make_link("a", "scripts") ?: rm("a") ?: make_dir("z") ?: make_dir("z/b"));
	ok(put("z/b/c", "new") ?: put("z/b/d", "new") ?: mv("z", "a"));
	guest_reads("hard", "new");
	guest_reads("a/b/c", "new");
	on_host("rm .git/hooks");
	host_has(".bashrc=old .zshrc=old a/b/d=new hard=old rc=old");
}

static void bare_repositories_are_held_like_git(void **unused)
{
	prepare("mkdir -p old/objects old/refs old/hooks; echo old | tee old/HEAD >old/config");
	ok(rm("old/HEAD") ?: put("old/config", "new") ?: put("old/hooks/update", "new"));
	ok(make_dir("n") ?: make_dir("n/hooks") ?: put("n/hooks/update", "new"));
	ok(put("n/config", "new") ?: make_dir("n/refs") ?: put("n/HEAD.lock", "h"));
	ok(mv("n/HEAD.lock", "n/HEAD") ?: make_dir("n/objects") ?: put("n/hooks/more", "new"));
	ok(put("n/refs/CLAUDE", "r") ?: put("commondir", "n") ?: put(".git", "n"));
	host_has("n/HEAD=h n/refs/CLAUDE=r old/config=old");
	ok(mv("n", "m") ?: put("m/config", "newer"));
	guest_reads("m/hooks/update", "new");
	host_has("m/HEAD=h m/refs/CLAUDE=r old/config=old");
}

static void symlinks_are_held_when_their_folder_becomes_a_repository(void **unused)
{
	prepare("mkdir -p n/objects n/refs n/logs");
	ok(make_link("n/FETCH_HEAD", "/a") ?: make_link("n/logs/HEAD", "/b") ?: put("n/HEAD", "h"));
	ok(make_link("n/COMMIT_EDITMSG", "/c"));
	assert_true(in_work("test -f n/HEAD; test -z \"$(find . -type l ! -name '*.new')\""));
	assert_string_equal(ls("n/logs"), "HEAD ");
}

static void all_but_git_is_held_outside_a_subfolder(void **unused)
{
	Policy__File *file = policy_file(true);

	file->hold_outside = bh_strdup(HOST_TOP "/a/in");
	prepare_with(file, "mkdir -p a/in a/out .git; echo old | tee top >a/out/f");
	ok(put("top", "1") ?: put("a/out/f", "2") ?: put("a/in/f", "3") ?: put("a/f", "4"));
	ok(put(".git/index", "5") ?: put(".git/config", "6"));
	guest_reads("a/out/f", "2");
	host_has(".git/index=5 a/in/f=3 a/out/f=old top=old");
}

static void protect_still_refuses_and_unprotect_lets_through(void **unused)
{
	Policy__File *file = policy_file(true);

	bh_strings_add(&file->protect, &file->n_protect, ".vscode/tasks.json");
	bh_strings_add(&file->unprotect, &file->n_unprotect, ".github");
	bh_strings_add(&file->hold_exceptions, &file->n_hold_exceptions, ".claude/a/b");
	prepare_with(file, "true");
	ok(make_dir(".claude") ?: make_dir(".claude/a") ?: put(".claude/a/held", "x"));
	ok(put(".claude/a/tmp", "x") ?: mv(".claude/a/tmp", ".claude/a/b"));
	ok(make_dir(".vscode") ?: make_dir(".github") ?: make_dir(".github/workflows"));
	assert_int_equal(put(".vscode/tasks.json", "x"), -EPERM);
	ok(put(".github/workflows/ci", "x"));
	host_has(".claude/a/b=x .github/workflows/ci=x");
}

static void a_hidden_file_is_neither_seen_nor_overwritten(void **unused)
{
	Policy__File *file = policy_file(true);

	bh_strings_add(&file->hide, &file->n_hide, "keys");
	bh_strings_add(&file->unhide, &file->n_unhide, ".env.test");
	prepare_with(file,
		     "mkdir -p a keys v/.env node_modules; echo s | tee .env a/.env.local >keys/k;"
		     "touch .env.example .env.test");
	assert_string_equal(ls(""), ".env.example .env.test a node_modules v ");
	assert_string_equal(ls("v"), ".env ");
	assert_int_equal(at(".env") | at("keys"), 0);
	assert_int_equal(rm(".env"), -ENOENT);
	assert_int_equal(mv(".env", "out"), -ENOENT);
	ok(put(".env", "1") ?: put("t", "2") ?: mv("t", ".env") ?: put("b.env", "3"));
	ok(make_dir("keys") ?: put("keys/k", "4") ?: mv("a", "node_modules/a"));
	guest_reads(".env", "2");
	guest_reads("b.env", "3");
	guest_reads("keys/k", "4");
	assert_string_equal(ls("node_modules/a"), "");
	ok(make_dir("config") ?: make_dir("refs") ?: make_dir("objects"));
	on_host("echo s >config/.env");
	assert_int_equal(put("HEAD", "would have config held"), -EPERM);
	on_host("rm -r config");
	ok(rm(".env"));
	assert_int_equal(at(".env") | at("a"), 0);
	host_has(".env=s .env.example= .env.test= a/.env.local=s keys/k=s");
}

static void without_holding_a_hidden_name_is_refused(void **unused)
{
	prepare_with(policy_file(false), "mkdir a node_modules; echo s >a/.env; touch f");
	assert_string_equal(ls("a"), "");
	assert_int_equal(put("a/.env", "x"), -EPERM);
	assert_int_equal(mv("f", "a/.env"), -EPERM);
	assert_int_equal(mv("a", "node_modules/a"), -EPERM);
	assert_int_equal(rm_dir("a"), -ENOTEMPTY);
	assert_int_equal(put("CLAUDE.md", "x"), -EPERM);
	ok(put(".npmrc", "x"));
	host_has(".npmrc=x a/.env=s f=");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(the_guest_reads_back_what_the_host_never_sees),
		kernel_test(a_copy_keeps_its_node_its_readers_and_its_attributes),
		kernel_test(a_protected_folder_takes_only_the_attributes_that_it_has),
		kernel_test(a_store_goes_with_its_last_entry_and_is_out_of_reach),
		kernel_test(a_removed_repository_can_be_made_again),
		kernel_test(a_folder_moves_and_leaves_protected_files_to_the_host),
		kernel_test(no_move_or_link_brings_a_protected_name_to_the_host),
		kernel_test(other_names_of_a_protected_file_are_held),
		kernel_test(bare_repositories_are_held_like_git),
		kernel_test(symlinks_are_held_when_their_folder_becomes_a_repository),
		kernel_test(all_but_git_is_held_outside_a_subfolder),
		kernel_test(protect_still_refuses_and_unprotect_lets_through),
		kernel_test(a_hidden_file_is_neither_seen_nor_overwritten),
		kernel_test(without_holding_a_hidden_name_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
