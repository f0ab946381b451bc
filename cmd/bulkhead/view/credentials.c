/* Tells the files that may hold a password or a token from those that may be shown. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "view/view.h"

#define SCREENED_SIZE_MAX (256 * BH_KIB)
#define TOKEN_LENGTH_MIN 16

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* As in https://user:password@host. */
static bool has_user_in_url(const char *text)
{
	for (const char *url = text; (url = strstr(url, "://")); url += 3)
		if (url[3 + strcspn(url + 3, "@/ \t\n")] == '@')
			return true;
	return false;
}

/* A long run of letters with digits among them is no word of any language. */
static bool has_random_word(const char *text)
{
	for (size_t length; *text; text += length ?: 1) {
		length = strspn(text, LETTERS DIGITS);
		if (length >= TOKEN_LENGTH_MIN && strspn(text, LETTERS) < length)
			return true;
	}
	return false;
}

/* Whether a position lies in a word that starts with a dash. */
static bool is_in_flag(const char *text, const char *position)
{
	while (position > text && strchr(LETTERS "-", position[-1]))
		position--;
	return *position == '-' && (position == text || strchr(" \t\n\"'", position[-1]));
}

/* As in API_KEY=value, "password": value and --token value. */
static bool sets_name_with(const char *text, const char *word)
{
	for (const char *found = text; (found = strcasestr(found, word)); found++) {
		const char *end = found + strspn(found, LETTERS DIGITS "_-");

		end += strspn(end, "\"' \t");
		if (*end == '=' || *end == ':' || is_in_flag(text, found))
			return true;
	}
	return false;
}

bool view_has_credentials(const char *text)
{
	static const char *const words[] = {
		"auth", "credential", "key", "pass", "secret", "token"
	};

	for (size_t i = 0; i < bh_countof(words); i++)
		if (sets_name_with(text, words[i]))
			return true;
	return has_user_in_url(text) || has_random_word(text);
}

static void copy_without_comments(const char *text, struct bh_buf *out)
{
	for (size_t length; *text; text += length + (text[length] == '\n')) {
		length = strcspn(text, "\n");
		if (text[strspn(text, " \t")] != '#')
			bh_buf_printf(out, "%.*s\n", (int)length, text);
	}
}

void view_show_screened(struct view *view, const char *path)
{
	bh_auto(bh_freep) char *real = view_resolve(view, path);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 }, bare = { 0 };
	struct stat found;
	struct bh_err err;

	if (!real || !view_may_show(view, real) || stat(real, &found) < 0 ||
	    !S_ISREG(found.st_mode) ||
	    bh_read_file(AT_FDCWD, real, SCREENED_SIZE_MAX, &text, &err) < 0 ||
	    strlen(bh_buf_text(&text)) != text.size)
		return;
	copy_without_comments(bh_buf_text(&text), &bare);
	if (!view_has_credentials(bh_buf_text(&text)))
		view_show(view, path);
	else if (!view_has_credentials(bh_buf_text(&bare)))
		view_write(view, path, bh_buf_text(&bare));
}

/* npm's own settings are often needed, and seldom hold a token. */
static void mask_if_needed(struct view *view, const char *path)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	if (view_is_tainted(view, path))
		return;
	if (bh_read_file(AT_FDCWD, path, SCREENED_SIZE_MAX, &text, &err) < 0 ||
	    view_has_credentials(bh_buf_text(&text)))
		view_mask(view, path);
}

void view_mask_credentials(struct view *view, const char *prefix)
{
	view_glob(view, prefix,
		  "{.,,etc/}{condarc,gemrc,npmrc,yarnrc} {,etc/}pip.conf etc/gitconfig "
		  "conda-meta conf/settings.xml {,cargo/}credentials{,.toml}",
		  view_mask);
	view_glob(view, prefix, "lib/node_modules/npm/npmrc", mask_if_needed);
}
