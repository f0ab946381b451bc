/* What git obeys in a repository: its configuration, its hooks, and all that those point to. */
#include "base/alloc.h"
#include "diff/diff.h"
#include "git/jailed.h"
#include "policy/pattern.h"
#include "review/survey.h"

#define INCLUDE_DEPTH_MAX 10 /* as in git */

/* A file of configuration. Many repositories read the same few. */
struct review_parsed {
	char *path;
	struct git_config config;
	struct review_parsed *next;
};

/* The configuration of one repository, or with no git_dir that of any. */
struct reading {
	struct review_survey *survey;
	struct review_repository repository;
	struct review_paths files;
};

/* clang-format off */
static const char *const command_keys[] = {
	"browser.*.cmd", "browser.*.path", "core.alternaterefscommand", "core.askpass", "core.editor",
	"core.fsmonitor", "core.gitproxy", "core.pager", "core.sshcommand", "credential.helper",
	"credential.*.helper", "diff.external", "diff.*.command", "diff.*.textconv", "difftool.*.cmd",
	"difftool.*.path", "filter.*.clean", "filter.*.process", "filter.*.smudge", "gc.recentobjectshook",
	"gpg.program", "gpg.*.program", "gpg.*.defaultkeycommand", "guitool.*.cmd", "hook.*.command",
	"imap.tunnel", "interactive.difffilter", "lfs.*.clean", "lfs.*.path", "lfs.*.smudge",
	"man.*.cmd", "man.*.path", "merge.*.driver", "mergetool.*.cmd", "mergetool.*.path", "pager.*",
	"remote.*.receivepack", "remote.*.uploadpack", "sendemail.cccmd", "sendemail.headercmd",
	"sendemail.sendmailcmd", "sendemail.smtpserver", "sendemail.tocmd", "sequence.editor",
	"tar.*.command", "trailer.*.cmd", "trailer.*.command", "uploadpack.packobjectshook",
};

/* For a hooksPath that is the whole work tree. */
static const char *const hook_names[] = {
	"applypatch-msg", "commit-msg", "post-applypatch", "post-checkout", "post-commit",
	"post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update",
	"pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase",
	"pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout",
	"reference-transaction", "sendemail-validate", "update",
};
/* clang-format on */

static const char *const own_files[] = { "commondir", "config", "config.worktree", "hooks" };

static const char *const state_files[] = { "sequencer/opts", "sequencer/todo" };

void review_parsed_free(struct review_parsed *parsed)
{
	for (struct review_parsed *next; parsed; parsed = next) {
		next = parsed->next;
		free(parsed->path);
		git_config_free(&parsed->config);
		free(parsed);
	}
}

static struct review_parsed *find_parsed(const struct review_survey *survey, const char *path)
{
	struct review_parsed *parsed = survey->parsed;

	while (parsed && !bh_streq(parsed->path, path))
		parsed = parsed->next;
	return parsed;
}

bool review_survey_parsed(const struct review_survey *survey, const char *path)
{
	return find_parsed(survey, path);
}

static const struct git_config *parse(struct review_survey *survey, const char *path,
				      struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_freep) char *quoted = diff_quote(path);
	struct review_parsed *parsed = find_parsed(survey, path);

	if (parsed)
		return &parsed->config;
	parsed = bh_new(struct review_parsed);
	*parsed = (struct review_parsed){ bh_strdup(path), .next = survey->parsed };
	survey->parsed = parsed;
	/* The user's git cannot read it either. */
	if (!S_ISREG(review_stat(path).st_mode) || faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) < 0)
		return &parsed->config;
	if (review_read(path, &text, err) < 0 ||
	    git_config_parse(text.data, text.size, &parsed->config, err) < 0) {
		bh_err_prepend(err, "read %s, to protect what it points to", quoted);
		return NULL;
	}
	return &parsed->config;
}

static bool names_command(const struct git_setting *setting)
{
	for (size_t i = 0; i < bh_countof(command_keys); i++)
		if (git_key_is(setting->key, command_keys[i]))
			return true;
	return setting->value[0] == '!'; /* an alias, or a submodule's update */
}

/* Adds what the hooks in a folder run. They start at the top, or else in the git folder. */
static void add_hook_scripts(struct reading *reading, const char *hooks)
{
	const char *start = reading->repository.top ?: reading->repository.git_dir;
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	review_list_folder(hooks, &names);
	for (size_t i = 0; start && i < names.count; i++) {
		bh_auto(bh_freep) char *path = NULL;

		if (strchr(names.items[i], '.'))
			continue;
		path = review_survey_follow(reading->survey, hooks, names.items[i],
					    &reading->survey->obeyed);
		if (S_ISLNK(review_mode(hooks, names.items[i])))
			review_survey_add(reading->survey, "/", path);
		review_survey_script(reading->survey, start, path);
		review_survey_script(reading->survey, hooks, path); /* for $(dirname $0) */
	}
}

static void add_hooks(struct reading *reading, const char *start, const char *value)
{
	bh_auto(bh_freep) char *hooks = review_survey_follow(reading->survey, start, value, NULL);
	bh_auto(bh_freep) char *parent = review_parent(hooks);

	if (bh_streq(hooks, start)) {
		for (size_t i = 0; i < bh_countof(hook_names); i++)
			review_survey_add(reading->survey, start, hook_names[i]);
		return;
	}
	review_survey_add(reading->survey, start, value);
	add_hook_scripts(reading, hooks);
	/* husky's folder "_" has only stubs, which run the scripts beside it. */
	if (bh_streq(review_name(hooks), "_") && !bh_streq(parent, start)) {
		review_survey_add(reading->survey, "/", parent);
		add_hook_scripts(reading, parent);
	}
}

static void add_hooks_path(struct reading *reading, const char *value)
{
	const struct review_repository *repository = &reading->repository;
	const char *pattern = bh_skip_prefix(value, "./") ?: value;
	struct bh_err err;

	if (repository->top)
		add_hooks(reading, repository->top, value);
	/* The hooks of a push start there even if there is a work tree. */
	if (repository->git_dir)
		add_hooks(reading, repository->git_dir, value);
	else if (value[0] == '/' || value[0] == '~')
		add_hooks(reading, "/", value);
	else if (policy_pattern_check(pattern, &err) == 0 && !bh_skip_prefix(pattern, ".git/"))
		review_paths_add(&reading->survey->patterns, pattern);
}

static void add_setting(struct reading *reading, const struct git_setting *setting)
{
	const struct review_repository *repository = &reading->repository;
	const char *start = repository->top ?: repository->git_dir ?: "/";

	if (bh_streq(setting->key, "core.hookspath"))
		add_hooks_path(reading, setting->value);
	else if (bh_streq(setting->key, "init.templatedir"))
		review_survey_add(reading->survey, start, setting->value);
	else if (names_command(setting))
		review_survey_command(reading->survey, start, setting->value);
}

static int read_file(struct reading *reading, const char *folder, const char *name, unsigned depth,
		     struct bh_err *err);

/* A conditional include counts whatever its condition, which a sandbox may be able to meet. */
static int read_setting(struct reading *reading, const char *folder,
			const struct git_setting *setting, unsigned depth, struct bh_err *err)
{
	if (!setting->value || !setting->value[0])
		return 0;
	if (bh_streq(setting->key, "include.path") ||
	    git_key_is(setting->key, "includeif.*.path")) {
		review_survey_add(reading->survey, folder, setting->value);
		return read_file(reading, folder, setting->value, depth + 1, err);
	}
	add_setting(reading, setting);
	return 0;
}

/* An include is relative to the name by which git found the file, even if that is a symlink. */
static int read_file(struct reading *reading, const char *folder, const char *name, unsigned depth,
		     struct bh_err *err)
{
	struct review_survey *survey = reading->survey;
	bh_auto(bh_freep) char *path = review_survey_follow(survey, folder, name, NULL);
	bh_auto(bh_freep) char *start = bh_format("%.*s", (int)(review_name(name) - name), name);
	bh_auto(bh_freep) char *base = review_survey_follow(survey, folder, start, NULL);
	bh_auto(bh_freep) char *key = bh_format("%s\n%s", base, path);
	const struct git_config *config;

	if (depth > INCLUDE_DEPTH_MAX || review_paths_have(&reading->files, key))
		return 0;
	review_paths_add(&reading->files, key);
	if (!(config = parse(survey, path, err)))
		return bh_err_result(err);
	for (size_t i = 0; i < config->count; i++)
		if (read_setting(reading, base, &config->settings[i], depth, err) < 0)
			return bh_err_result(err);
	return 0;
}

static int read_environment(struct reading *reading, struct bh_err *err)
{
	for (unsigned long i = 0; i < strtoul(getenv("GIT_CONFIG_COUNT") ?: "", NULL, 10); i++) {
		bh_auto(bh_freep) char *key_name = bh_format("GIT_CONFIG_KEY_%lu", i);
		bh_auto(bh_freep) char *value_name = bh_format("GIT_CONFIG_VALUE_%lu", i);
		bh_auto(bh_freep) char *key = policy_fold(getenv(key_name) ?: "");

		if (!*key)
			break;
		if (read_setting(reading, "/", &(struct git_setting){ key, getenv(value_name) }, 0,
				 err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/* The user may run git with other variables than these, so the usual files always count. */
static int read_defaults(struct reading *reading, struct bh_err *err)
{
	bh_auto(bh_freep) char *xdg =
		bh_format("%s/git/config", getenv("XDG_CONFIG_HOME") ?: "~/.config");
	const char *files[] = { "/etc/gitconfig", getenv("GIT_CONFIG_SYSTEM"), xdg, "~/.gitconfig",
				getenv("GIT_CONFIG_GLOBAL") };

	for (size_t i = 0; i < bh_countof(files); i++) {
		if (!files[i] || !files[i][0])
			continue;
		review_survey_add(reading->survey, "/", files[i]);
		if (read_file(reading, "/", files[i], 0, err) < 0)
			return bh_err_result(err);
	}
	return read_environment(reading, err);
}

int review_survey_git_defaults(struct review_survey *survey, struct bh_err *err)
{
	struct reading reading = { survey };
	int result = read_defaults(&reading, err);

	review_paths_free(&reading.files);
	return result == -ENOENT ? 0 : result; /* the host has no git */
}

char *review_parse_pointer(const struct bh_buf *text, const char *prefix)
{
	const char *path = bh_skip_prefix(bh_buf_text(text), prefix);
	size_t size = path ? strlen(path) : 0;

	while (size > 0 && strchr("\r\n", path[size - 1]))
		size--;
	/* git gives "~" no meaning here. */
	return size ? bh_format("%s%.*s", path[0] == '/' ? "" : "./", (int)size, path) : NULL;
}

/* Returns the folder that a .git or commondir file names, or NULL. */
static char *follow_pointer(struct review_survey *survey, const char *folder, const char *name,
			    const char *prefix)
{
	bh_auto(bh_freep) char *file = review_survey_follow(survey, folder, name, &survey->obeyed);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_freep) char *path = NULL;
	struct bh_err err;

	if (S_ISDIR(review_stat(file).st_mode))
		return bh_take(&file);
	if (review_paths_around(survey->roots, file))
		review_paths_add(&survey->git_files, file);
	if (review_read(file, &text, &err) < 0 || !(path = review_parse_pointer(&text, prefix)))
		return NULL;
	return review_survey_follow(survey, folder, path, &survey->obeyed);
}

static void add_git_files(struct review_survey *survey, const char *folder,
			  const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		bh_auto(bh_freep) char *path = review_join(folder, names[i]);

		if (S_ISLNK(review_stat(path).st_mode))
			review_survey_add(survey, folder, names[i]);
		else if (review_paths_around(survey->roots, path))
			review_paths_add(&survey->git_files, path);
	}
}

static int read_repository(struct reading *reading, struct bh_err *err)
{
	const struct review_repository *repository = &reading->repository;
	struct review_survey *survey = reading->survey;
	bh_auto(bh_freep) char *hooks =
		review_survey_follow(survey, repository->common_dir, "hooks", NULL);

	add_git_files(survey, repository->git_dir, own_files, bh_countof(own_files));
	add_git_files(survey, repository->git_dir, state_files, bh_countof(state_files));
	add_git_files(survey, repository->common_dir, own_files, bh_countof(own_files));
	add_hook_scripts(reading, hooks);
	if (read_defaults(reading, err) < 0 ||
	    read_file(reading, repository->common_dir, "config", 0, err) < 0)
		return bh_err_result(err);
	return read_file(reading, repository->git_dir, "config.worktree", 0, err);
}

int review_survey_repository(struct review_survey *survey, const char *top, const char *git_dir,
			     struct bh_err *err)
{
	char *common_dir = review_mode(git_dir, "commondir")
				   ? follow_pointer(survey, git_dir, "commondir", "")
				   : NULL;
	struct reading reading = {
		survey,
		{ bh_strdup(top), bh_strdup(git_dir), common_dir ?: bh_strdup(git_dir) },
	};
	int result;

	survey->repositories = bh_realloc(survey->repositories, survey->repository_count + 1,
					  sizeof(struct review_repository));
	survey->repositories[survey->repository_count++] = reading.repository;
	result = read_repository(&reading, err);
	review_paths_free(&reading.files);
	return result < 0 ? result : git_jailed_check(err);
}

int review_survey_work_tree(struct review_survey *survey, const char *top, struct bh_err *err)
{
	bh_auto(bh_freep) char *git_dir = NULL;

	for (size_t i = 0; i < survey->repository_count; i++)
		if (bh_streq(survey->repositories[i].top, top))
			return 0;
	if (!review_mode(top, ".git") ||
	    !(git_dir = follow_pointer(survey, top, ".git", "gitdir: ")))
		return 0;
	return review_survey_repository(survey, top, git_dir, err);
}
