/*
 * Finds the files that a shell command in git's configuration names. This is no shell: it errs
 * towards finding too many.
 */
#include "base/alloc.h"
#include "git/config.h"

#define SEPARATORS ";&|\n"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NESTING_MAX 4

struct scan {
	git_word_found *found;
	void *context;
	unsigned depth;
	enum {
		EXPECT_PROGRAM,
		EXPECT_SCRIPT,
		EXPECT_ENVIRONMENT,
		EXPECT_ARGUMENT
	} expects;
};

/* Words after which a command is still to come. */
static const char *const prefixes[] = { "!",	"{",	 "command", "do",    "elif",  "else",
					"env",	"exec",	 "if",	    "nice",  "nohup", "then",
					"time", "until", "while",   "xargs", NULL };

/* Programs that run the file which they are given, by their names without a version. */
static const char *const interpreters[] = { "",	    "awk",    "bash", "bun",	"dash",	   "deno",
					    "fish", "java",   "ksh",  "lua",	"node",	   "nodejs",
					    "perl", "php",    "pwsh", "python", "Rscript", "ruby",
					    "sh",   "source", "tsx",  "zsh",	NULL };

/* direnv's commands that load a file, and the one that each takes if it is given none. */
static const char *const loaders[][2] = {
	{ "dotenv", ".env" },		{ "dotenv_if_exists", ".env" },
	{ "source_env", NULL },		{ "source_env_if_exists", NULL },
	{ "use_flake", "flake.nix" },	{ "use_flake", "flake.lock" },
	{ "use_nix", "shell.nix" },	{ "use_nix", "default.nix" },
	{ "use_guix", "manifest.scm" }, { "use_guix", "guix.scm" },
};

static bool is_among(const char *word, size_t size, const char *const *list)
{
	for (; *list; list++)
		if (strlen(*list) == size && memcmp(word, *list, size) == 0)
			return true;
	return false;
}

/* "." has no letters, and so matches the first entry. */
static bool is_interpreter(const char *word)
{
	const char *name = strrchr(word, '/') ? strrchr(word, '/') + 1 : word;
	size_t size = strlen(name);

	while (size > 0 && strchr(".0123456789", name[size - 1]))
		size--;
	return is_among(name, size, interpreters);
}

/* Returns whether a command is one of the loaders. "use nix" is short for "use_nix". */
static bool take_loader(const char *word, const struct scan *scan)
{
	bh_auto(bh_freep) char *name =
		bh_format("%s%s", scan->expects == EXPECT_ENVIRONMENT ? "use_" : "", word);
	bool loads = false;

	for (size_t i = 0; i < bh_countof(loaders); i++) {
		if (!bh_streq(loaders[i][0], name))
			continue;
		if (loaders[i][1])
			scan->found(loaders[i][1], GIT_WORD_SCRIPT, scan->context);
		loads = true;
	}
	return loads;
}

static void take_program(const char *word, struct scan *scan)
{
	if (strchr(word, '/'))
		scan->found(word, GIT_WORD_SCRIPT, scan->context);
	if (take_loader(word, scan) || is_interpreter(word))
		scan->expects = EXPECT_SCRIPT;
	else if (!is_among(word, strlen(word), prefixes))
		scan->expects = bh_streq(word, "use") ? EXPECT_ENVIRONMENT : EXPECT_ARGUMENT;
}

static void scan_command(const char *command, const struct scan *outer);

static void take_word(const char *word, struct scan *scan)
{
	const char *equals = strchr(word, '=');

	if (strpbrk(word, " \t" SEPARATORS)) /* as after sh -c */
		scan_command(word, scan);
	if (equals) {
		scan->found(equals + 1, GIT_WORD_ARGUMENT, scan->context);
	} else if (word[0] == '-') {
		return;
	} else if (scan->expects == EXPECT_PROGRAM || scan->expects == EXPECT_ENVIRONMENT) {
		take_program(word, scan);
	} else if (scan->expects == EXPECT_SCRIPT) {
		scan->found(word, GIT_WORD_SCRIPT, scan->context);
		/* Without a dot or a slash it may be an option's value, or a verb such as "run". */
		scan->expects = strpbrk(word, "./") ? EXPECT_ARGUMENT : EXPECT_SCRIPT;
	} else {
		scan->found(word, GIT_WORD_ARGUMENT, scan->context);
		scan->expects =
			is_interpreter(word) && *word != '.' ? EXPECT_SCRIPT : EXPECT_ARGUMENT;
	}
}

/* Reads what starts with $ or a backquote, and returns what follows it. */
static const char *read_expansion(const char *text, const struct scan *scan, struct bh_buf *word)
{
	const char *close = text[0] == '`' ? "`" : text[1] == '(' ? ")" : text[1] == '{' ? "}" : "";
	const char *start = text + (text[0] == '$' && *close ? 2 : 1);
	size_t size = *close ? strcspn(start, close) : strspn(start, NAME_CHARACTERS);
	bh_auto(bh_freep) char *inner = bh_format("%.*s", (int)size, start);

	if (*close && *close != '}')
		scan_command(inner, scan);
	if (word->size == 0)
		bh_buf_append(word, bh_streq(inner, "HOME") ? "~" : ".", 1);
	return start + size + (*close && start[size]);
}

/* Reads one word, without its quotes, and returns what follows it. */
static const char *read_word(const char *text, const struct scan *scan, struct bh_buf *word)
{
	char quote = '\0';

	while (*text && (quote || !strchr(" \t<>()" SEPARATORS, *text))) {
		if (*text == quote) {
			quote = '\0';
			text++;
		} else if (!quote && strchr("'\"", *text)) {
			quote = *text++;
		} else if (quote != '\'' && strchr("$`", *text)) {
			text = read_expansion(text, scan, word);
		} else {
			text += quote != '\'' && text[0] == '\\' && text[1];
			bh_buf_append(word, text++, 1);
		}
	}
	return text;
}

static void scan_command(const char *command, const struct scan *outer)
{
	struct scan scan = { outer->found, outer->context, outer->depth + 1 };

	while (*command && scan.depth <= NESTING_MAX) {
		bh_auto(bh_buf_free) struct bh_buf word = { 0 };
		const char *rest = read_word(command, &scan, &word);

		if (word.size > 0)
			take_word(bh_buf_text(&word), &scan);
		if (rest == command && strchr("()" SEPARATORS, *rest++))
			scan.expects = EXPECT_PROGRAM;
		command = rest;
	}
}

void git_command_words(const char *command, git_word_found *found, void *context)
{
	scan_command(command + (command[0] == '!'), &(struct scan){ found, context });
}

void git_script_words(const char *script, git_word_found *found, void *context)
{
	bh_auto(bh_freep) char *copy = bh_strdup(script);

	for (char *rest = copy, *line; (line = strsep(&rest, "\r\n"));)
		if (line[strspn(line, " \t")] != '#')
			git_command_words(line, found, context);
}
