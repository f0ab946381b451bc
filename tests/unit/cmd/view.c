#include "view/view.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/message.h"
#include "base/path.h"
#include "scratch.h"

#define BASE_PATH "/usr/local/bin:/usr/bin:/bin"

static struct view view;
static char *writable[2];

static int set_up(void **unused)
{
	if (make_scratch(unused) < 0)
		return -1;
	writable[0] = bh_format("%s/project", home);
	view = (struct view){ home, writable, .uid = geteuid(), .gid = getegid() };
	return mkdir(writable[0], 0755);
}

static int tear_down(void **unused)
{
	view_free(&view);
	free(writable[0]);
	return remove_scratch(unused);
}

static void find_tools(const char *path)
{
	setenv("PATH", expand(path), 1);
	view_add_tools(&view, BASE_PATH);
	view_simplify(&view);
}

static const struct view_entry *entry_over(enum view_kind kind, const char *path)
{
	for (size_t i = 0; i < view.entry_count; i++)
		if (view.entries[i].kind == kind && bh_path_within(path, view.entries[i].path))
			return &view.entries[i];
	return NULL;
}

/* Checks what the sandbox could read of the files that spaces separate. Each must exist. */
static void expect(bool visible, const char *paths)
{
	bh_auto(bh_freep) char *copy = bh_strdup(expand(paths));

	for (char *rest = copy, *path; (path = strsep(&rest, " "));) {
		bh_auto(bh_freep) char *real = realpath(path, NULL);

		if (!real)
			fail_msg("there is no %s", path);
		if ((view_contains(&view, real) && !entry_over(VIEW_MASKED, real)) != visible)
			fail_msg("%s is %s", path, visible ? "hidden" : "shown");
	}
}

static const char *variable(const char *name)
{
	for (size_t i = 0; i < view.variable_count; i++) {
		const char *rest = bh_skip_prefix(view.variables[i], name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return "unset";
}

static const char *text_of(enum view_kind kind, const char *path)
{
	const struct view_entry *entry = entry_over(kind, expand(path));

	return entry ? entry->text : "missing";
}

/* Puts an empty folder over one of the host's, in a mount namespace of our own. */
static void replace_folder(const char *path)
{
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_PRIVATE | MS_REC, NULL) < 0 ||
	    mount("tmpfs", path, "tmpfs", 0, "mode=755") < 0)
		fail_msg("mounting on %s needs root", path);
}

static void cargo_comes_with_its_toolchains_and_without_its_token(void **unused)
{
	shell("program .cargo/bin/rustup .rustup/toolchains/stable/bin/cargo; ln -s rustup .cargo/bin/cargo\n"
	      "file .cargo/credentials.toml .cargo/config.toml .cargo/registry/private .rustup/settings.toml");
	find_tools("~/.cargo/bin:/usr/bin");
	expect(true,
	       "~/.cargo/bin/cargo ~/.rustup/toolchains/stable/bin/cargo ~/.rustup/settings.toml");
	expect(false, "~/.cargo/credentials.toml ~/.cargo/config.toml ~/.cargo/registry/private");
}

static void npm_prefixes_come_without_their_npmrc(void **unused)
{
	shell("for p in .npm-global .nvm/versions/node/v22.1.0; do\n"
	      "  program $p/lib/node_modules/a/cli.js; file $p/lib/node_modules/b/index.js $p/etc/npmrc $p/.npmrc\n"
	      "  mkdir $p/bin; ln -s ../lib/node_modules/a/cli.js $p/bin/a; done; file .npmrc\n"
	      "cd .nvm/versions/node/v22.1.0; file lib/node_modules/npm/npmrc\n"
	      "echo _authToken=x >lib/node_modules/npm/npmrc");
	find_tools("~/.npm-global/bin:~/.nvm/versions/node/v22.1.0/bin");
	expect(true, "~/.npm-global/bin/a ~/.npm-global/lib/node_modules/b/index.js "
		     "~/.nvm/versions/node/v22.1.0/lib/node_modules/b/index.js");
	expect(false, "~/.npmrc ~/.npm-global/etc/npmrc ~/.npm-global/.npmrc "
		      "~/.nvm/versions/node/v22.1.0/etc/npmrc ~/.nvm/versions/node/v22.1.0/.npmrc "
		      "~/.nvm/versions/node/v22.1.0/lib/node_modules/npm/npmrc");
	assert_string_equal(variable("npm_config_prefix"), expand("~/.npm-global"));
}

static void shims_bring_every_version(void **unused)
{
	shell("program .pyenv/shims/python .pyenv/libexec/pyenv .pyenv/versions/3.12.1/bin/python\n"
	      "file .pyenv/version .pyenv/versions/3.12.1/pip.conf .pyenv/.git/config\n"
	      "program .asdf/shims/node .asdf/bin/asdf .asdf/installs/nodejs/20.1.0/bin/node\n"
	      "file .tool-versions .asdf/installs/nodejs/20.1.0/etc/npmrc");
	setenv("PYENV_ROOT", expand("~/.pyenv"), 1);
	setenv("GOROOT", expand("~/missing"), 1);
	find_tools("~/.pyenv/shims:~/.asdf/shims:~/.asdf/bin");
	expect(true, "~/.pyenv/libexec/pyenv ~/.pyenv/versions/3.12.1/bin/python ~/.pyenv/version "
		     "~/.asdf/installs/nodejs/20.1.0/bin/node ~/.tool-versions");
	expect(false, "~/.pyenv/versions/3.12.1/pip.conf ~/.pyenv/.git/config "
		      "~/.asdf/installs/nodejs/20.1.0/etc/npmrc");
	assert_string_equal(variable("PYENV_ROOT"), expand("~/.pyenv"));
	assert_string_equal(variable("GOROOT"), "unset");
}

static void links_in_local_bin_bring_their_programs_and_no_more(void **unused)
{
	shell("mkdir -p .local/bin .local/share; cd .local/share\n"
	      "program claude/versions/2.1.0 agent/versions/2025.1.2/agent ../bin/uv\n"
	      "file claude/auth.json agent/versions/2025.1.2/index.js agent/auth.json keyrings/login\n"
	      "python=uv/python/cpython-3.12.1-linux-x86_64-gnu venv=pipx/venvs/black\n"
	      "program $python/bin/python3 $venv/bin/black\n"
	      "file $python/lib/os.py $venv/pyvenv.cfg $venv/lib/black.py $venv/pip.conf uv/credentials/x\n"
	      "ln -s $PWD/$python/bin/python3 $venv/bin/python; ln -s lib $venv/lib64\n"
	      "echo \"#!$PWD/$venv/bin/python -E\" >$venv/bin/black\n"
	      "ln -s $PWD/claude/versions/2.1.0 ../bin/claude; ln -s ../share/$venv/bin/black ../bin\n"
	      "ln -s 2025.1.2 agent/versions/current; ln -s $PWD/agent/versions/current/agent ../bin\n"
	      "file ../lib/python3/site.py ../state/history ../bin/token.txt ../bin/.env");
	find_tools("~/.local/bin");
	expect(true,
	       "~/.local/bin/claude ~/.local/bin/black ~/.local/bin/agent ~/.local/lib/python3/site.py "
	       "~/.local/share/agent/versions/2025.1.2/index.js ~/.local/share/pipx/venvs/black/pyvenv.cfg "
	       "~/.local/share/pipx/venvs/black/lib/black.py ~/.local/share/pipx/venvs/black/bin/python "
	       "~/.local/share/uv/python/cpython-3.12.1-linux-x86_64-gnu/lib/os.py");
	expect(false,
	       "~/.local/share/claude/auth.json ~/.local/share/agent/auth.json ~/.local/share/keyrings/login "
	       "~/.local/share/pipx/venvs/black/pip.conf ~/.local/share/uv/credentials/x "
	       "~/.local/state/history ~/.local/bin/token.txt ~/.local/bin/.env");
	assert_string_equal(text_of(VIEW_SYMLINK, "~/.local/share/agent/versions/current"),
			    "2025.1.2");
	assert_string_equal(text_of(VIEW_SYMLINK, "~/.local/share/pipx/venvs/black/lib64"), "lib");
}

static void go_bun_homebrew_and_nix_are_found(void **unused)
{
	shell("program go/bin/gopls sdk/go/bin/go sdk/go/pkg/tool/compile; file go/src/private sdk/go/src/os.go\n"
	      "program .bun/bin/bun .bun/install/global/node_modules/a/cli.js\n"
	      "file .bun/install/global/node_modules/b/index.js .bun/install/cache/private\n"
	      "ln -s ../install/global/node_modules/a/cli.js .bun/bin/a\n"
	      "cd ..; program brew/Cellar/jq/1.7/bin/jq; file brew/etc/openssl@3/cert.pem brew/etc/my.cnf brew/var/db\n"
	      "mkdir brew/bin; ln -s ../Cellar/jq/1.7/bin/jq brew/bin\n"
	      "program nix/store/a-profile/bin/rg; file nix/store/b-glibc/libc.so nix/var/db\n"
	      "ln -s ../store/a-profile nix/var/profile; ln -s $PWD/nix/var/profile ~/.nix-profile");
	find_tools("~/go/bin:~/sdk/go/bin:~/.bun/bin:~/../brew/bin:~/.nix-profile/bin");
	expect(true,
	       "~/go/bin/gopls ~/sdk/go/src/os.go ~/.bun/install/global/node_modules/b/index.js "
	       "~/../brew/bin/jq ~/../brew/etc/openssl@3/cert.pem ~/../nix/store/b-glibc/libc.so");
	expect(false,
	       "~/go/src/private ~/.bun/install/cache/private ~/../brew/etc/my.cnf ~/../brew/var/db "
	       "~/../nix/var/db");
	assert_contains(text_of(VIEW_SYMLINK, "~/.nix-profile"), "/nix/var/profile");
}

static void a_release_in_opt_is_shown_without_its_settings(void **unused)
{
	replace_folder("/opt");
	shell("cd /opt; program tool/bin/tool loose; file tool/data/table tool/etc/key tool/.env other/file\n"
	      "file tool/conf/settings.xml tool/credentials.json");
	find_tools("/opt/tool/bin:/opt");
	expect(true, "/opt/tool/bin/tool /opt/tool/data/table /opt/loose");
	expect(false, "/opt/tool/etc/key /opt/tool/.env /opt/tool/conf/settings.xml "
		      "/opt/tool/credentials.json /opt/other/file");
	umount("/opt");
}

static void of_a_mixed_folder_on_the_path_only_the_programs_are_shown(void **unused)
{
	shell("program run bin/mine scripts/deploy; file .ssh/id lib/notes share/notes scripts/hosts .config/key\n"
	      "file bin/private/key ../beside; chmod +x .ssh/id");
	find_tools("~:~/bin:~/scripts:~/.ssh:~/.config:~/..:/");
	expect(true, "~/run ~/bin/mine ~/scripts/deploy");
	expect(false, "~/.ssh/id ~/lib/notes ~/share/notes ~/scripts/hosts ~/.config/key "
		      "~/bin/private/key ~/../beside");
}

static void symlinks_to_secrets_lead_nowhere(void **unused)
{
	shell("file .ssh/id .aws/credentials; chmod +x .aws/credentials; program tool/bin/tool\n"
	      "ln -s ~/.ssh/id ~/.aws/credentials ~/.ssh ~ /proc/self/exe tool/bin; ln -s ~/.ssh tool/lib\n"
	      "ln -s ~ tool/share; ln -s loop tool/bin/loop; echo \"#!$HOME/.ssh/id\" >tool/bin/tool");
	find_tools("~/tool/bin");
	expect(true, "~/tool/bin/tool");
	expect(false, "~/.ssh/id ~/.aws/credentials /proc/self/exe");
}

static void nothing_in_the_workspace_widens_the_view(void **unused)
{
	shell("program other-1.0/bin/tool; mkdir project/bin bin\n"
	      "ln -s ~/other-1.0/bin/tool project/bin/tool; ln -s ~/other-1.0 project/.venv\n"
	      "ln -s ~/project/bin/tool bin/linked; ln -s ~/project/.venv alias\n"
	      "program bin/script; echo \"#!$HOME/project/.venv/bin/tool\" >bin/script");
	assert_int_equal(chdir(writable[0]), 0);
	setenv("VIRTUAL_ENV", expand("~/project/.venv"), 1);
	find_tools("~/project/bin:~/project/.venv/bin:~/alias/bin:~/bin:bin::.venv/bin:/usr/bin");
	assert_int_equal(chdir("/"), 0);
	expect(false, "~/other-1.0/bin/tool");
	assert_string_equal(
		variable("PATH"),
		expand("~/project/bin:~/project/.venv/bin:~/alias/bin:~/bin:" BASE_PATH));
	assert_string_equal(variable("VIRTUAL_ENV"), expand("~/project/.venv"));
}

static void the_path_keeps_its_order_also_in_a_login_shell(void **unused)
{
	bh_auto(bh_freep) char *script = NULL;

	shell("program \"it's/bin/a\" last/bin/b");
	find_tools("~/it's/bin:~/missing:/usr/bin:~/last/bin:~/it's/bin");
	assert_string_equal(variable("PATH"), expand("~/it's/bin:" BASE_PATH ":~/last/bin"));
	setenv("EXPECTED", variable("PATH"), 1);
	script = bh_format("%s test \"$PATH\" = \"$EXPECTED\"",
			   text_of(VIEW_WRITTEN, "/etc/profile.d/00-bulkhead-path.sh"));
	shell(script);
}

static void what_a_policy_denies_or_the_user_cannot_reach_is_left_out(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	Policy__File *file = bh_message_new(&policy__file__descriptor);

	shell("program denied/bin/a closed/bin/b open/bin/c; chmod 700 closed; chmod 755 ..");
	bh_strings_add(&file->deny_paths, &file->n_deny_paths, expand("~/denied"));
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "test", file);
	view.policy = policy;
	view.uid = view.gid = 61234;
	find_tools("~/denied/bin:~/closed/bin:~/open/bin");
	expect(true, "~/open/bin/c");
	expect(false, "~/denied/bin/a ~/closed/bin/b");
}

static void credentials_are_told_from_settings(void **unused)
{
	static const char *const private[] = {
		"export GH_TOKEN=x",
		"//host/:_authToken = x",
		"\"password\": \"x\"",
		"tool --api-key x",
		"http_proxy=http://me:x@proxy:3128",
		"deb https://host/a1B2c3D4e5F6g7H8/ stable main",
	};
	static const char *const harmless[] = {
		"export PATH=/usr/local/cuda-13.0/bin:$PATH",
		"git-lfs clean -- %f",
		"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian stable main",
		"Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\nTypes: deb",
		"# the author's address is me@example.test",
	};

	for (size_t i = 0; i < bh_countof(private); i++)
		assert_string_equal(view_has_credentials(private[i]) ? "" : private[i], "");
	for (size_t i = 0; i < bh_countof(harmless); i++)
		assert_string_equal(view_has_credentials(harmless[i]) ? harmless[i] : "", "");
}

static void etc_has_what_programs_need_and_no_tokens(void **unused)
{
	replace_folder("/etc");
	shell("cd /etc; file ssl/certs/ca.pem ssl/certs/site.key ssl/private/key java-17/security/java.security\n"
	      "file fonts/fonts.conf mime.types profile.d/tool.sh npmrc pip.conf environment apt/auth.conf shadow\n"
	      "file apt/auth.conf.d/a maven/settings.xml maven/m2.conf apt/sources.list apt/sources.list.d/paid.list\n"
	      "echo 'export API_KEY=x' >profile.d/key.sh; echo 'deb https://a:b@host/ ./' >apt/sources.list.d/paid.list\n"
	      "printf '# 20250520T000000Z\\nTypes: deb' | tee apt/sources.list.d/main apt/apt.conf >/dev/null\n"
	      "chmod 600 apt/apt.conf; ln -s /usr/bin/env localtime");
	setenv("TZ", "Asia/Tokyo", 1);
	view_add_etc(&view);
	view_simplify(&view);
	expect(true,
	       "/etc/ssl/certs/ca.pem /etc/java-17/security/java.security /etc/fonts/fonts.conf "
	       "/etc/mime.types /etc/profile.d/tool.sh /etc/maven/m2.conf /etc/apt/sources.list");
	expect(false,
	       "/etc/ssl/certs/site.key /etc/ssl/private/key /etc/npmrc /etc/pip.conf /etc/environment "
	       "/etc/apt/auth.conf /etc/apt/auth.conf.d/a /etc/shadow /etc/maven/settings.xml "
	       "/etc/profile.d/key.sh /etc/apt/sources.list.d/paid.list");
	assert_string_equal(text_of(VIEW_SYMLINK, "/etc/localtime"), "/usr/bin/env");
	assert_string_equal(text_of(VIEW_WRITTEN, "/etc/apt/sources.list.d/main"), "Types: deb\n");
	assert_null(entry_over(VIEW_WRITTEN, "/etc/apt/apt.conf"));
	assert_string_equal(variable("TZ"), "Asia/Tokyo");
	umount("/etc");
}

/* Has git compare what it reads in the sandbox's settings with the lines of expected. */
static void expect_git_settings(const char *expected)
{
	struct bh_err err;

	assert_works(view_add_git(&view, writable[0], false, &err));
	setenv("SETTINGS", text_of(VIEW_WRITTEN, "/etc/gitconfig"), 1);
	setenv("EXPECTED", expand(expected), 1);
	shell("printf %s \"$SETTINGS\" >copy; git config --file copy --list >listed\n"
	      "printf %s \"$EXPECTED\" | diff - listed");
}

static void git_has_the_workspaces_author_and_no_credentials(void **unused)
{
	shell("git init -q project; git -C project config pull.rebase false; echo '*.local' >ignored\n"
	      "set_() { git config --global \"$@\"; }\n"
	      "set_ user.name 'A \"B\" \\C'; set_ user.email home@example.test; set_ pull.ff only\n"
	      "set_ credential.helper store; set_ http.extraHeader 'Authorization: x'; set_ commit.gpgSign true\n"
	      "set_ url.https://x@host/.insteadOf host:; set_ github.token x; set_ core.excludesFile '~/ignored'\n"
	      "set_ alias.st status; set_ alias.up '!TOKEN=x upload'\n"
	      "set_ filter.lfs.clean 'git-lfs clean -- %f'; set_ filter.seal.clean 'seal --password x'\n"
	      "set_ includeIf.gitdir:~/project/.path work; git config --file work user.email work@example.test");
	expect_git_settings("user.name=A \"B\" \\C\nuser.email=home@example.test\npull.ff=only\n"
			    "alias.st=status\nfilter.lfs.clean=git-lfs clean -- %f\n"
			    "user.email=work@example.test\nfilter.seal.required=true\n"
			    "core.excludesfile=/etc/gitignore\n");
	assert_string_equal(text_of(VIEW_WRITTEN, "/etc/gitignore"), "*.local\n");
}

static void git_settings_in_the_workspace_name_no_file_to_copy(void **unused)
{
	shell("file .ssh/id; git init -q project; git -C project config core.attributesFile ~/.ssh/id\n"
	      "git config --file project/global core.excludesFile ~/.ssh/id; ln -s project/global .gitconfig\n"
	      "git config --file project/global user.name A; program project/git");
	setenv("PATH", expand("~/project:/usr/bin"), 1);
	view_add_git(&view, writable[0], false, &(struct bh_err){ 0 });
	assert_string_equal(text_of(VIEW_WRITTEN, "/etc/gitconfig"), "[user]\n\tname = \"A\"\n");
	assert_int_equal(view.entry_count, 1);
}

static void a_private_folder_of_the_path_is_named_once(void **unused)
{
	shell("program open/bin/a closed/bin/b; chmod 700 closed/bin; umask 077; program bin/c bin/d; mkdir empty");
	find_tools("~/open/bin:~/bin:~/closed/bin:~/empty:~/bin");
	expect(true, "~/open/bin/a ~/closed/bin/b");
	expect(false, "~/bin/c");
	assert_int_equal(view.private_count, 1);
	assert_string_equal(view.private_folders[0], expand("~/bin"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(cargo_comes_with_its_toolchains_and_without_its_token),
		TEST(npm_prefixes_come_without_their_npmrc),
		TEST(shims_bring_every_version),
		TEST(links_in_local_bin_bring_their_programs_and_no_more),
		TEST(go_bun_homebrew_and_nix_are_found),
		TEST(a_release_in_opt_is_shown_without_its_settings),
		TEST(of_a_mixed_folder_on_the_path_only_the_programs_are_shown),
		TEST(symlinks_to_secrets_lead_nowhere),
		TEST(nothing_in_the_workspace_widens_the_view),
		TEST(the_path_keeps_its_order_also_in_a_login_shell),
		TEST(what_a_policy_denies_or_the_user_cannot_reach_is_left_out),
		TEST(credentials_are_told_from_settings),
		TEST(git_has_the_workspaces_author_and_no_credentials),
		TEST(git_settings_in_the_workspace_name_no_file_to_copy),
		TEST(etc_has_what_programs_need_and_no_tokens),
		TEST(a_private_folder_of_the_path_is_named_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
