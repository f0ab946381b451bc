/* Asks the host's git for the user's settings, and gives the sandbox those that are harmless. */
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/spawn.h"
#include "view/view.h"

#define GIT_SILENCE_MAX_MS 30000
#define GIT_OUTPUT_MAX (16 * BH_MIB)
#define LIST_SIZE_MAX BH_MIB

#define SETTINGS_PATH "/etc/gitconfig"

/* Patterns of the keys that are carried in. None is meant for a credential or a path. */
static const char *const preferences[] = {
	"advice.*",
	"alias.*",
	"apply.*",
	"branch.@(autosetupmerge|autosetuprebase|sort)",
	"checkout.defaultremote",
	"color.*",
	"column.*",
	"commit.@(cleanup|verbose)",
	"core.@(abbrev|autocrlf|commentchar|eol|filemode|ignorecase|quotepath|safecrlf|whitespace)",
	"diff.@(algorithm|colormoved|context|mnemonicprefix|noprefix|renames|submodule)",
	"fetch.@(prune|prunetags)",
	"filter.*.@(clean|process|required|smudge)",
	"format.pretty",
	"grep.*",
	"help.autocorrect",
	"init.defaultbranch",
	"log.@(date|decorate|follow)",
	"merge.@(autostash|conflictstyle|ff|log|renormalize)",
	"pretty.*",
	"pull.@(ff|rebase)",
	"push.@(autosetupremote|default|followtags)",
	"rebase.@(autosquash|autostash|updaterefs)",
	"rerere.*",
	"status.*",
	"submodule.recurse",
	"tag.sort",
	"user.useconfigonly",
};

static const char identity[] = "@(author|committer|user).@(email|name)";

static const char *const identity_variables[] = { "EMAIL", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_NAME",
						  "GIT_COMMITTER_EMAIL", "GIT_COMMITTER_NAME" };

/* Without these files of the user's, a commit would take in other files, or other bytes. */
static const struct {
	const char *key, *usual_name, *copy;
} lists[] = {
	{ "core.excludesfile", "ignore", "/etc/gitignore" },
	{ "core.attributesfile", "attributes", "/etc/gitattributes" },
};

/* Returns the first git on our PATH that no sandbox could have written, or NULL. */
static char *find_git(const struct view *view)
{
	bh_auto(bh_freep) char *folders = bh_format("%s:/usr/bin", getenv("PATH") ?: "");

	for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
		bh_auto(bh_freep) char *path = bh_format("%s/git", folder);
		bh_auto(bh_freep) char *real = view_resolve(view, path);

		if (real && access(real, X_OK) == 0)
			return bh_take(&path);
	}
	return NULL;
}

/* Returns the variables that say where git's settings are, and no others. Free it as one block. */
static char **git_environment(char *home)
{
	static const char *const prefixes[] = { "GIT_CONFIG_", "XDG_CONFIG_HOME=" };
	size_t count = 0;
	char **kept;

	while (environ[count])
		count++;
	kept = bh_alloc(count + 3, sizeof(char *));
	count = 0;
	kept[count++] = home;
	kept[count++] = "PATH=/usr/bin:/bin";
	for (char **entry = environ; *entry; entry++)
		for (size_t i = 0; i < bh_countof(prefixes); i++)
			if (bh_skip_prefix(*entry, prefixes[i]))
				kept[count++] = *entry;
	return kept;
}

static int become_user(const void *context)
{
	const struct view *view = context;

	if (view->uid == geteuid())
		return 0;
	if (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setgid, view->gid) < 0)
		return -1;
	return (int)syscall(SYS_setuid, view->uid);
}

static int read_output(int fd, struct bh_buf *out, struct bh_err *err)
{
	for (;;) {
		ssize_t size = bh_wait_fd(fd, POLLIN, GIT_SILENCE_MAX_MS);

		if (size >= 0)
			size = bh_read_some(fd, bh_buf_reserve(out, 64 * BH_KIB), 64 * BH_KIB);
		if (size < 0 || out->size > GIT_OUTPUT_MAX)
			return bh_fail(err, size < 0 ? (int)-size : EFBIG, "read git's output");
		bh_buf_commit(out, size);
		if (size == 0)
			return 0;
	}
}

static int run(struct bh_program program, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = -1;
	bh_auto(bh_closep) int read_fd = -1;
	int ends[2], result, status;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	read_fd = ends[0];
	program.fds = (const int[]){ BH_FD_NULL, ends[1], BH_FD_NULL };
	program.fd_count = 3;
	result = bh_spawn_program(&program, &pidfd, err);
	close(ends[1]);
	if (result < 0)
		return result;
	result = read_output(read_fd, out, err);
	if (result < 0)
		bh_process_signal(pidfd, SIGKILL);
	status = bh_process_reap(pidfd);
	if (result < 0)
		return result;
	return status < 0 ? bh_fail(err, -status, "wait for git") : status;
}

/*
 * Returns git's exit status, or -ENOENT if there is no git. It runs in no jail, since the user's
 * settings can include any file. A sandbox's changes to those are held until the user accepts them.
 */
static int list_settings(const struct view *view, const char *folder, struct bh_buf *out,
			 struct bh_err *err)
{
	const char *words[] = { "git",		 "-C",	   folder,
				"config",	 "--list", "--show-scope",
				"--show-origin", "--null", NULL };
	bh_auto(bh_freep) char *git = find_git(view);
	bh_auto(bh_freep) char *home = bh_format("HOME=%s", view->home);
	bh_auto(bh_freep) char **environment = git_environment(home);

	if (!git)
		return bh_refuse(err, ENOENT, "git is not installed");
	return run((struct bh_program){ .path = git,
					.argv = (char *const *)words,
					.envp = environment,
					.prepare = become_user,
					.context = view },
		   out, err);
}

static void put_quoted(struct bh_buf *out, const char *text, size_t length)
{
	bh_buf_printf(out, "\"");
	for (const char *c = text; c < text + length; c++)
		bh_buf_printf(out, "%s%c", strchr("\"\\\n", *c) ? "\\" : "", *c == '\n' ? 'n' : *c);
	bh_buf_printf(out, "\"");
}

/* A key is SECTION.NAME or SECTION.SUBSECTION.NAME. */
static void put_setting(struct bh_buf *out, const char *key, const char *value)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');

	bh_buf_printf(out, "[%.*s%s", (int)(first - key), key, first < last ? " " : "");
	if (first < last)
		put_quoted(out, first + 1, last - first - 1);
	bh_buf_printf(out, "]\n\t%s = ", last + 1);
	put_quoted(out, value, strlen(value));
	bh_buf_printf(out, "\n");
}

static bool is_preference(const char *key)
{
	for (size_t i = 0; i < bh_countof(preferences); i++)
		if (fnmatch(preferences[i], key, FNM_EXTMATCH) == 0)
			return true;
	return false;
}

struct settings_copy {
	struct bh_buf text;
	struct bh_buf last; /* settings that must win over the others */
	char *list_paths[bh_countof(lists)];
};

static void settings_copy_free(struct settings_copy *copy)
{
	bh_buf_free(&copy->text);
	bh_buf_free(&copy->last);
	for (size_t i = 0; i < bh_countof(lists); i++)
		free(copy->list_paths[i]);
}

static void copy_preference(struct settings_copy *copy, const char *key, const char *value)
{
	bh_auto(bh_freep) char *required = NULL;

	if (!view_has_credentials(value)) {
		put_setting(&copy->text, key, value);
	} else if (bh_skip_prefix(key, "filter.")) {
		/* git then fails, where it would have committed the file unfiltered. */
		required = bh_format("%.*s.required", (int)(strrchr(key, '.') - key), key);
		put_setting(&copy->last, required, "true");
	}
}

static void note_list(const struct view *view, struct settings_copy *copy, const char *key,
		      const char *value)
{
	for (size_t i = 0; i < bh_countof(lists); i++) {
		if (!bh_streq(key, lists[i].key))
			continue;
		free(copy->list_paths[i]);
		copy->list_paths[i] = bh_skip_prefix(value, "~/")
					      ? bh_format("%s%s", view->home, value + 1)
					      : bh_strdup(value);
	}
}

/* Each setting is its scope, its origin, and its key with a line break and a value if it has one.
 */
static void copy_settings(const struct view *view, const struct bh_buf *listing,
			  struct settings_copy *copy)
{
	struct bh_reader reader = { listing->data, listing->size };

	while (reader.left > 0 && !reader.overrun) {
		const char *scope = bh_read_string(&reader), *origin = bh_read_string(&reader);
		bh_auto(bh_freep) char *key = bh_strdup(bh_read_string(&reader));
		char *value = key;

		if (reader.overrun)
			return;
		strsep(&value, "\n");
		if (fnmatch(identity, key, FNM_EXTMATCH) == 0)
			put_setting(&copy->text, key, value ?: "");
		else if (bh_streq(scope, "local") || bh_streq(scope, "worktree"))
			continue; /* the sandbox's git reads those itself */
		else if (is_preference(key))
			copy_preference(copy, key, value ?: "true");
		else if (value && !view_is_tainted(view, bh_skip_prefix(origin, "file:") ?: "/"))
			note_list(view, copy, key, value);
	}
}

static void copy_list(struct view *view, struct settings_copy *copy, size_t index)
{
	bh_auto(bh_freep) char *usual_folder = bh_format("%s/.config", view->home);
	bh_auto(bh_freep) char *usual = bh_format(
		"%s/git/%s", getenv("XDG_CONFIG_HOME") ?: usual_folder, lists[index].usual_name);
	const char *path = copy->list_paths[index] ?: usual;
	bh_auto(bh_freep) char *real = view_resolve(view, path);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored;

	if (real && bh_read_file(AT_FDCWD, real, LIST_SIZE_MAX, &text, &ignored) == 0) {
		view_write(view, lists[index].copy, bh_buf_text(&text));
		put_setting(&copy->last, lists[index].key, lists[index].copy);
	} else if (view_is_tainted(view, path)) {
		view_add_symlinks(view, path); /* the sandbox has the file itself */
		put_setting(&copy->last, lists[index].key, path);
	}
}

static void write_settings(struct view *view, const struct settings_copy *copy, bool in_image)
{
	const char *path = in_image ? SETTINGS_PATH ".host" : SETTINGS_PATH;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (in_image)
		put_setting(&text, "include.path", SETTINGS_PATH);
	bh_buf_printf(&text, "%s%s", bh_buf_text(&copy->text), bh_buf_text(&copy->last));
	view_write(view, path, bh_buf_text(&text));
	view_set_variable(view, "GIT_CONFIG_SYSTEM", path);
}

int view_add_git(struct view *view, const char *folder, bool in_image, struct bh_err *err)
{
	bh_auto(settings_copy_free) struct settings_copy copy = { 0 };
	bh_auto(bh_buf_free) struct bh_buf listing = { 0 };
	int status = list_settings(view, folder, &listing, err);

	/* git lists nothing in a repository that it finds broken, and the sandbox may mend that. */
	if (status > 0) {
		bh_buf_free(&listing);
		status = list_settings(view, "/", &listing, err);
	}
	if (status < 0 && status != -ENOENT)
		return bh_wrap(err, "read git's settings");
	copy_settings(view, &listing, &copy);
	for (size_t i = 0; i < bh_countof(lists); i++)
		copy_list(view, &copy, i);
	write_settings(view, &copy, in_image);
	for (size_t i = 0; i < bh_countof(identity_variables); i++)
		view_pass_variable(view, identity_variables[i]);
	return 0;
}
