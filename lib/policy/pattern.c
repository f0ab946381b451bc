#include "policy/pattern.h"

#include <ctype.h>

#define PATTERN_SIZE_MAX 256
#define PARTS_MAX 31 /* so that a set of them fits in 32 bits */

/* clang-format off */
const char *const policy_default_patterns[] = {
	/* Shells */
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile",
	".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc",
	".config/fish", ".envrc",

	/* git. A commondir would lead it to another config. */
	".git/config", ".git/config.worktree", ".git/commondir", ".git/hooks", ".git/modules/**/config",
	".git/modules/**/config.worktree", ".git/modules/**/commondir", ".git/modules/**/hooks",
	".git/worktrees/*/config.worktree", ".git/worktrees/*/commondir",
	".git/worktrees/*/modules/**/config", ".git/worktrees/*/modules/**/config.worktree",
	".git/worktrees/*/modules/**/commondir", ".git/worktrees/*/modules/**/hooks", ".gitconfig",
	".config/git", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml",

	/* Agents */
	"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".cursorrules",
	".windsurfrules", ".clinerules", "copilot-instructions.md", ".github/instructions",
	".github/prompts", ".github/agents", ".mcp.json", ".aider.conf.yml", ".agents", ".claude",
	".codex", ".continue", ".cursor", ".gemini", ".roo", ".windsurf",

	/* Editors */
	".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json",
	".exrc", ".nvim.lua", ".nvimrc", ".vimrc", ".dir-locals.el",
	NULL,
};
/* clang-format on */

struct part {
	const char *text;
	size_t size;
};

/* Takes the next part off a path. False at its end. */
static bool next_part(const char **path, struct part *out)
{
	*path += strspn(*path, "/");
	*out = (struct part){ *path, strcspn(*path, "/") };
	*path += out->size;
	return out->size > 0;
}

static bool part_is(struct part part, const char *text)
{
	return part.size == strlen(text) && memcmp(part.text, text, part.size) == 0;
}

int policy_pattern_check(const char *pattern, struct bh_err *err)
{
	const char *rest = pattern;
	struct part part, last = { 0 };
	size_t count = 0;

	if (pattern[0] == '/')
		return bh_refuse(err, EINVAL,
				 "\"%s\": a pattern is relative, and holds at any depth", pattern);
	/* Taken as letters, the syntax of shells and of .gitignore would protect nothing. */
	if (strpbrk(pattern, "?[{\\") || pattern[0] == '!' || bh_skip_prefix(pattern, "~/"))
		return bh_refuse(
			err, EINVAL,
			"\"%s\": a pattern has only \"*\" and \"**\", and no ?, [], {}, backslash, ! or ~/",
			pattern);
	if (*pattern && (isspace((unsigned char)pattern[0]) ||
			 isspace((unsigned char)pattern[strlen(pattern) - 1])))
		return bh_refuse(err, EINVAL, "\"%s\" starts or ends with a space", pattern);
	for (; next_part(&rest, &part); last = part) {
		if (part_is(part, ".") || part_is(part, ".."))
			return bh_refuse(err, EINVAL, "\"%s\": a pattern has no \".\" or \"..\"",
					 pattern);
		if (count++ == 0 && part_is(part, "**"))
			return bh_refuse(
				err, EINVAL,
				"\"%s\": leave out the leading \"**\": a pattern holds at any depth",
				pattern);
	}
	if (count == 0 || count > PARTS_MAX || strlen(pattern) >= PATTERN_SIZE_MAX)
		return bh_refuse(err, EINVAL,
				 "\"%s\": a pattern has 1 to %d parts, and under %d bytes", pattern,
				 PARTS_MAX, PATTERN_SIZE_MAX);
	if (part_is(last, "**"))
		return bh_refuse(
			err, EINVAL,
			"\"%s\": leave out the final \"**\": a folder's contents are covered",
			pattern);
	return 0;
}

/*
 * Matches one part. Only the latest star is ever retried, so the time is at most the product of the
 * sizes.
 */
static bool part_matches(struct part glob, struct part name)
{
	size_t g = 0, n = 0, star = SIZE_MAX, resume = 0;

	while (n < name.size) {
		if (g < glob.size && glob.text[g] == '*') {
			star = ++g;
			resume = n;
		} else if (g < glob.size && tolower((unsigned char)glob.text[g]) ==
						    tolower((unsigned char)name.text[n])) {
			g++;
			n++;
		} else if (star != SIZE_MAX) {
			g = star;
			n = ++resume;
		} else {
			return false;
		}
	}
	while (g < glob.size && glob.text[g] == '*')
		g++;
	return g == glob.size;
}

static enum policy_match match(const char *pattern, const char *path, bool *spans)
{
	struct part globs[PARTS_MAX], name;
	uint32_t reached = 0, named = 0; /* bit i: i parts of the pattern have matched up to here */
	size_t count = 0;

	while (count < PARTS_MAX && next_part(&pattern, &globs[count]))
		count++;
	while (next_part(&path, &name)) {
		uint32_t before = reached | 1;

		reached = named = 0;
		for (size_t i = 0; i < count; i++) {
			if (!(before & 1U << i))
				continue;
			if (part_is(globs[i], "**")) {
				reached |= 1U << i;
				before |= 2U << i;
			} else if (part_matches(globs[i], name)) {
				named |= 2U << i;
			}
		}
		if (named & 1U << count)
			return POLICY_MATCH_PROTECTED;
		reached |= named;
	}
	*spans = reached != named;
	return named ? POLICY_MATCH_ANCESTOR : POLICY_MATCH_NONE;
}

enum policy_match policy_pattern_match(const char *pattern, const char *path)
{
	return match(pattern, path, &(bool){ false });
}

bool policy_pattern_spans(const char *pattern, const char *path)
{
	bool spans = false;

	match(pattern, path, &spans);
	return spans;
}

bool policy_pattern_lifts(const char *entry, const char *pattern)
{
	size_t length = strlen(entry);

	if (length > 0 && entry[length - 1] == '/')
		length--;
	return length > 0 && strncasecmp(entry, pattern, length) == 0 &&
	       (pattern[length] == '\0' || pattern[length] == '/');
}
