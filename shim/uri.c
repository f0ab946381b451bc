#include "uri.h"

#include <ctype.h>

#include "base/alloc.h"

static char *add_word(struct uri *uri, const char *text)
{
	uri->words = bh_realloc(uri->words, uri->word_count + 2, sizeof(char *));
	uri->words[uri->word_count + 1] = NULL;
	return uri->words[uri->word_count++] = bh_strdup(text);
}

/* False for an escape that is malformed or a NUL. */
static bool unescape(char *text, bool in_query)
{
	char *out = text;

	for (; *text; out++) {
		if (*text != '%') {
			*out = (char)(in_query && *text == '+' ? ' ' : *text);
			text++;
			continue;
		}
		if (!isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
			return false;
		*out = (char)strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
		if (!*out)
			return false;
		text += 3;
	}
	*out = '\0';
	return true;
}

int uri_parse(const char *text, struct uri *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(text);
	char *rest = strstr(copy, "://"), *pair;
	bool valid;

	if (*text == '/' || !rest) {
		out->scheme = bh_strdup("fifo");
		add_word(out, text);
		return 0;
	}
	*rest = '\0';
	rest += strlen("://");
	out->scheme = bh_strdup(copy);
	valid = unescape(add_word(out, strsep(&rest, "?")), false);
	while ((pair = strsep(&rest, "&"))) {
		if (!*pair)
			continue;
		valid &= unescape(add_word(out, strsep(&pair, "=")), true);
		valid &= unescape(add_word(out, pair ?: ""), true);
	}
	return valid ? 0 : bh_refuse(err, EINVAL, "%s has a malformed escape", text);
}

void uri_free(struct uri *uri)
{
	for (size_t i = 0; i < uri->word_count; i++)
		free(uri->words[i]);
	free(uri->words);
	free(uri->scheme);
}
