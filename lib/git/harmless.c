/* What git may be told without a person's review. Whatever is not listed here needs one. */
#include <ctype.h>

#include "base/alloc.h"
#include "git/config.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_CHARACTERS ALPHANUMERIC "-_./+@"
#define SETTINGS_MAX 10000 /* some checks compare each with each */

static bool has_only(const char *text, const char *characters)
{
	return text[strspn(text, characters)] == '\0';
}

/* A switch, a number or a keyword. */
static bool is_word(const char *value)
{
	return !value || (value[0] != '-' && has_only(value, ALPHANUMERIC "-,"));
}

static bool is_text(const char *value)
{
	for (const char *next = value; next && *next; next++)
		if (iscntrl((unsigned char)*next))
			return false;
	return true;
}

/* The name of a ref, or a refspec, which git would not take for an option. */
static bool is_ref(const char *value)
{
	return value && value[0] != '-' && is_text(value) && !strpbrk(value, " \\") &&
	       !strstr(value, "..");
}

/* A URL that git handles itself, or a path. "ext::" and unknown schemes name programs. */
static bool is_url(const char *value)
{
	static const char *const schemes[] = { "https://", "http://", "ssh://", "git://",
					       "file://" };
	const char *rest = value;

	for (size_t i = 0; value && i < bh_countof(schemes); i++)
		rest = bh_skip_prefix(value, schemes[i]) ?: rest;
	if (!value || strstr(rest, "://") || strstr(rest, "::"))
		return false;
	/* ssh would take these for options, and may put a host's name into a shell command. */
	if (rest[0] == '-' || strstr(rest, "@-") || strstr(rest, ":-"))
		return false;
	if (rest[0] == '/' || bh_skip_prefix(rest, "./") || bh_skip_prefix(rest, "../"))
		return is_text(rest);
	return *rest && has_only(rest, NAME_CHARACTERS ":~");
}

static bool is_true(const char *value)
{
	return !value || bh_streq(value, "true");
}

bool git_path_is_plain(const char *path)
{
	if (!path || path[0] == '-' || !has_only(path, NAME_CHARACTERS " "))
		return false;
	for (const char *part = path;; part++) {
		size_t size = strcspn(part, "/");

		if (strspn(part, ". ") >= size || (size == 4 && strncasecmp(part, ".git", 4) == 0))
			return false;
		part += size;
		if (!*part)
			return true;
	}
}

static bool path_is_safe(const char *path)
{
	for (const char *part = path;; part++) {
		size_t size = strcspn(part, "/");

		if ((size <= 2 && strspn(part, ".") == size) ||
		    (size == 4 && strncasecmp(part, ".git", 4) == 0))
			return false;
		part += size;
		if (!*part)
			return true;
	}
}

bool git_paths_are_safe(struct bh_reader listing)
{
	while (listing.left > 0)
		if (!path_is_safe(bh_read_string(&listing) ?: ""))
			return false;
	return true;
}

/* "!command" is the other choice. */
static bool is_update_mode(const char *value)
{
	return value && is_word(value);
}

/* Any other strategy is a program. */
static bool is_strategy(const char *value)
{
	static const char *const strategies[] = { "octopus",   "ort",	  "ours",
						  "recursive", "resolve", "subtree" };

	for (size_t i = 0; i < bh_countof(strategies); i++)
		if (bh_streq(value, strategies[i]))
			return true;
	return false;
}

/* clang-format off */
static const struct {
	const char *form;
	bool (*accepts)(const char *value);
} harmless[] = {
	{ "advice.*", is_word }, { "am.threeway", is_word },
	{ "author.email", is_text }, { "author.name", is_text },
	{ "branch.*.description", is_text }, { "branch.*.merge", is_ref },
	{ "branch.*.pushremote", is_url }, { "branch.*.rebase", is_word },
	{ "branch.*.remote", is_url }, { "branch.*.vscode-merge-base", is_ref },
	{ "branch.autosetupmerge", is_word }, { "branch.autosetuprebase", is_word },
	{ "checkout.defaultremote", is_url }, { "color.*", is_word },
	{ "commit.gpgsign", is_word }, { "commit.verbose", is_word },
	{ "committer.email", is_text }, { "committer.name", is_text },
	{ "core.abbrev", is_word }, { "core.autocrlf", is_word }, { "core.bare", is_word },
	{ "core.commitgraph", is_word }, { "core.compression", is_word }, { "core.eol", is_word },
	{ "core.filemode", is_word }, { "core.ignorecase", is_word },
	{ "core.logallrefupdates", is_word }, { "core.longpaths", is_word },
	{ "core.precomposeunicode", is_word }, { "core.preloadindex", is_word },
	{ "core.quotepath", is_word }, { "core.repositoryformatversion", is_word },
	{ "core.safecrlf", is_word }, { "core.sparsecheckout", is_word },
	{ "core.sparsecheckoutcone", is_word }, { "core.symlinks", is_word },
	{ "core.untrackedcache", is_word }, { "core.whitespace", is_word },
	{ "diff.algorithm", is_word }, { "diff.colormoved", is_word }, { "diff.renames", is_word },
	{ "extensions.objectformat", is_word }, { "extensions.refstorage", is_word },
	{ "extensions.relativeworktrees", is_word }, { "extensions.worktreeconfig", is_word },
	{ "feature.manyfiles", is_word }, { "fetch.prune", is_word }, { "fetch.prunetags", is_word },
	{ "gc.auto", is_word }, { "gc.autodetach", is_word },
	{ "index.sparse", is_word }, { "index.version", is_word }, { "init.defaultbranch", is_ref },
	{ "lfs.*.access", is_word }, { "lfs.repositoryformatversion", is_word },
	{ "log.date", is_word }, { "log.decorate", is_word }, { "maintenance.auto", is_word },
	{ "merge.conflictstyle", is_word }, { "merge.ff", is_word },
	/* These are in sequencer/opts. The first that fits counts. */
	{ "options.strategy", is_strategy }, { "options.*", is_word },
	{ "pull.ff", is_word }, { "pull.rebase", is_word },
	{ "push.autosetupremote", is_word }, { "push.default", is_word },
	{ "push.followtags", is_word },
	{ "rebase.autosquash", is_word }, { "rebase.autostash", is_word },
	{ "rebase.updaterefs", is_word }, { "receive.denynonfastforwards", is_true },
	{ "remote.*.fetch", is_ref }, { "remote.*.gh-resolved", is_ref },
	{ "remote.*.partialclonefilter", is_ref }, { "remote.*.promisor", is_word },
	{ "remote.*.prune", is_word }, { "remote.*.tagopt", is_text }, { "remote.*.url", is_url },
	{ "rerere.autoupdate", is_word }, { "rerere.enabled", is_word },
	{ "submodule.*.active", is_word }, { "submodule.*.branch", is_ref },
	{ "submodule.*.path", git_path_is_plain }, { "submodule.*.shallow", is_word },
	{ "submodule.*.update", is_update_mode }, { "submodule.*.url", is_url },
	{ "submodule.active", is_ref }, { "tag.gpgsign", is_word },
	{ "user.email", is_text }, { "user.name", is_text },
};
/* clang-format on */

/* A submodule's name becomes a path, and a remote's becomes an argument. */
static bool subsection_is_harmless(const char *key)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');
	bh_auto(bh_freep) char *name = NULL;

	if (first == last)
		return true;
	name = strndup(first + 1, last - first - 1);
	if (bh_skip_prefix(key, "submodule.") || bh_skip_prefix(key, "remote."))
		return git_path_is_plain(name);
	return is_ref(name);
}

bool git_setting_is_harmless(const struct git_setting *setting)
{
	for (size_t i = 0; i < bh_countof(harmless); i++)
		if (git_key_is(setting->key, harmless[i].form))
			return harmless[i].accepts(setting->value) &&
			       subsection_is_harmless(setting->key);
	return false;
}

static const struct git_setting *next_to_review(const struct git_config *config, size_t *index,
						const char *except)
{
	while (*index < config->count) {
		const struct git_setting *setting = &config->settings[(*index)++];

		if (!bh_streq(setting->key, except) && !git_setting_is_harmless(setting))
			return setting;
	}
	return NULL;
}

static bool same_setting(const struct git_setting *a, const struct git_setting *b)
{
	return a && b && bh_streq(a->key, b->key) && bh_streq(a->value, b->value);
}

static bool has_remote(const struct git_config *config, const char *name)
{
	bh_auto(bh_freep) char *key = name ? bh_format("remote.%s.url", name) : NULL;

	for (size_t i = 0; i < config->count; i++)
		if (key ? bh_streq(config->settings[i].key, key)
			: git_key_is(config->settings[i].key, "remote.*.url"))
			return true;
	return false;
}

/* Whether a remote's name or URL leads no further than this machine. */
static bool is_local(const struct git_config *config, const char *remote)
{
	bh_auto(bh_freep) char *key = bh_format("remote.%s.url", remote);
	bool named = false;

	for (size_t i = 0; i < config->count; i++) {
		if (!bh_streq(config->settings[i].key, key))
			continue;
		if (!config->settings[i].value || strchr(config->settings[i].value, ':'))
			return false;
		named = true;
	}
	return named || !strchr(remote, ':');
}

/* With one remote gone, git may take another for the default. */
static bool loses_remote(const struct git_config *old, const struct git_config *new)
{
	for (size_t i = 0; i < old->count; i++)
		if (git_key_is(old->settings[i].key, "remote.*.url") &&
		    !git_config_find(new, old->settings[i].key))
			return true;
	return false;
}

/* Whether the user's next push or pull would go to a place that they did not choose. */
static bool redirects(const struct git_config *old, const struct git_config *new,
		      const struct git_setting *setting)
{
	const char *key = setting->key;

	for (size_t i = 0; i < old->count; i++)
		if (same_setting(&old->settings[i], setting))
			return false;
	/* A branch that names no remote goes to "origin". */
	if (bh_streq(key, "remote.origin.url") && has_remote(old, NULL) && !is_local(new, "origin"))
		return true;
	if (git_key_is(key, "remote.*.url"))
		return git_config_find(old, key) || loses_remote(old, new);
	if (git_key_is(key, "submodule.*.url"))
		return git_config_find(old, key) != NULL;
	if (!setting->value || !has_remote(old, NULL) || is_local(new, setting->value))
		return false;
	/* A remote that was there already may be one that an earlier run added. */
	if (git_key_is(key, "branch.*.remote"))
		return !has_remote(old, setting->value) || git_config_find(old, key);
	return git_key_is(key, "branch.*.pushremote");
}

bool git_config_change_is_harmless(const struct git_config *old, const struct git_config *new,
				   const char *except)
{
	const struct git_setting *before, *after;
	size_t old_index = 0, new_index = 0;

	if (old->malformed || new->malformed || new->count > SETTINGS_MAX)
		return false;
	for (size_t i = 0; i < new->count; i++)
		if (redirects(old, new, &new->settings[i]))
			return false;
	/* To drop a setting, or to reorder two, can matter as much as to add one. */
	do {
		before = next_to_review(old, &old_index, except);
		after = next_to_review(new, &new_index, except);
	} while (same_setting(before, after));
	return !before && !after;
}

static bool is_harmless_command(const char *word, size_t size)
{
	static const char *const commands[] = { "break",  "drop",   "edit",	 "fixup", "label",
						"merge",  "noop",   "pick",	 "reset", "revert",
						"reword", "squash", "update-ref" };

	for (size_t i = 0; i < bh_countof(commands); i++)
		if ((size == strlen(commands[i]) && memcmp(word, commands[i], size) == 0) ||
		    (size == 1 && *word == *commands[i]))
			return true;
	return false;
}

bool git_todo_is_harmless(const char *text, size_t size)
{
	if (strlen(text) != size)
		return false;
	for (const char *line = text; *(line += strspn(line, " \t\r\n"));) {
		if (*line != '#' && !is_harmless_command(line, strcspn(line, " \t\r\n")))
			return false;
		line += strcspn(line, "\n");
	}
	return true;
}

bool git_options_are_harmless(const char *text, size_t size)
{
	static const char *const options[] = {
		"-q",
		"-S",
		"--ours",
		"--theirs",
		"--patience",
		"--renormalize",
		"--ignore-space-change",
		"--ignore-all-space",
		"--ignore-whitespace",
		"--whitespace=fix",
	};
	bh_auto(bh_freep) char *copy = bh_strdup(text);

	for (char *rest = copy, *word; (word = strsep(&rest, " \n'\""));) {
		bool known = !*word || is_strategy(word);

		for (size_t i = 0; i < bh_countof(options); i++)
			known |= bh_streq(word, options[i]);
		if (!known)
			return false;
	}
	return strlen(text) == size;
}
