#include "policy/pattern.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/buffer.h"

#define PATTERN_SIZE_MAX 256
#define PARTS_MAX 31 /* so that a set of them fits in 32 bits */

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

enum policy_match policy_pattern_reach(const char *pattern, const char *path)
{
	bool spans = false;
	enum policy_match found = match(pattern, path, &spans);

	return spans ? POLICY_MATCH_ANCESTOR : found;
}

bool policy_pattern_lifts(const char *entry, const char *pattern)
{
	size_t length = strlen(entry);

	if (length > 0 && entry[length - 1] == '/')
		length--;
	return length > 0 && strncasecmp(entry, pattern, length) == 0 &&
	       (pattern[length] == '\0' || pattern[length] == '/');
}

/* Returns the ASCII that a character folds to, or NULL if there is none. */
static const char *fold_sign(uint32_t code)
{
	static const char *const ligatures[] = { "ff", "fi", "fl", "ffi", "ffl", "st", "st" };
	/* These are Unicode's Default_Ignorable_Code_Point, which ext4 and HFS+ skip. */
	static const uint32_t ignored[][2] = {
		{ 0xad, 0xad },	      { 0x34f, 0x34f },	    { 0x61c, 0x61c },
		{ 0x115f, 0x1160 },   { 0x17b4, 0x17b5 },   { 0x180b, 0x180f },
		{ 0x200b, 0x200f },   { 0x202a, 0x202e },   { 0x2060, 0x206f },
		{ 0x3164, 0x3164 },   { 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },
		{ 0xffa0, 0xffa0 },   { 0xfff0, 0xfff8 },   { 0x1bca0, 0x1bca3 },
		{ 0x1d173, 0x1d17a }, { 0xe0000, 0xe0fff },
	};

	for (size_t i = 0; i < bh_countof(ignored); i++)
		if (code >= ignored[i][0] && code <= ignored[i][1])
			return "";
	if (code - 0xfb00 < bh_countof(ligatures))
		return ligatures[code - 0xfb00];
	if (code == 0xdf || code == 0x1e9e)
		return "ss";
	return code == 0x17f ? "s" : code == 0x212a ? "k" : NULL;
}

static uint32_t decode_utf8(const char *text, size_t size)
{
	uint32_t code = (uint8_t)text[0] & 0xffU >> (size + 1);

	for (size_t i = 1; i < size; i++)
		code = code << 6 | ((uint8_t)text[i] & 0x3f);
	return code;
}

char *policy_fold(const char *path)
{
	char *folded = bh_alloc(1, strlen(path) + 1), *end = folded;

	while (*path) {
		size_t size = *path & 0x80 ? bh_utf8_size(path) : 0;
		const char *ascii = size ? fold_sign(decode_utf8(path, size)) : NULL;

		if (ascii)
			end = stpcpy(end, ascii); /* it is never longer than the sign */
		else
			*end++ = (char)tolower((unsigned char)*path);
		path += ascii ? size : 1;
	}
	return folded;
}
