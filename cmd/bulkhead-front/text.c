#include "text.h"

#include <ctype.h>
#include <nettle/base64.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"

#define DIGITS "0123456789"
#define SPACES " \t"
#define QUERY_PAIRS_MAX 1024

bool text_is_token(const char *text)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("!#$%&'*+-.^_`|~", *c))
			return false;
	return *text;
}

bool text_to_number(const char *text, uint64_t most, uint64_t *out)
{
	uint64_t number = strtoull(text, NULL, 10);

	if (!*text || text[strspn(text, DIGITS)] || number > most)
		return false;
	*out = number;
	return true;
}

char *text_to_lower(const char *text, size_t length)
{
	char *lower = bh_alloc(length + 1, 1);

	for (size_t i = 0; i < length; i++)
		lower[i] = (char)tolower((unsigned char)text[i]);
	return lower;
}

bool text_list_has(const char *list, const char *word)
{
	for (size_t length; *(list += strspn(list, "," SPACES)); list += length) {
		length = strcspn(list, "," SPACES);
		if (length == strlen(word) && strncasecmp(list, word, length) == 0)
			return true;
	}
	return false;
}

bool text_to_time(const char *text, int64_t *unix_ns)
{
	struct tm fields = { 0 }, zone = { 0 };
	const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
	int64_t fraction_ns = 0, unit_ns = BH_NS_PER_S, seconds;

	if (rest && *rest == '.')
		while (isdigit((unsigned char)*++rest))
			fraction_ns += (*rest - '0') * (unit_ns /= 10);
	rest = rest ? strptime(rest, "%z", &zone) : NULL;
	if (!rest || *rest)
		return false;
	seconds = timegm(&fields) - zone.tm_gmtoff;
	*unix_ns =
		bh_min(bh_max(seconds, 0), INT64_MAX / BH_NS_PER_S - 1) * BH_NS_PER_S + fraction_ns;
	return true;
}

char *text_unescape(const char *text, size_t length, bool plus_is_space)
{
	bh_auto(bh_freep) char *plain = bh_alloc(length + 1, 1);
	char *end = plain;

	for (size_t i = 0; i < length; i++, end++) {
		*end = (char)(plus_is_space && text[i] == '+' ? ' ' : text[i]);
		if (text[i] != '%')
			continue;
		if (i + 2 >= length || !isxdigit((unsigned char)text[i + 1]) ||
		    !isxdigit((unsigned char)text[i + 2]))
			return NULL;
		*end = (char)strtoul((char[]){ text[i + 1], text[i + 2], '\0' }, NULL, 16);
		if (!*end)
			return NULL;
		i += 2;
	}
	return bh_take(&plain);
}

void pairs_add(struct pairs *pairs, char *key, char *value)
{
	Oci__StringEntry *pair = bh_message_new(&oci__string_entry__descriptor);

	pair->key = key;
	pair->value = value;
	pairs->items = bh_realloc(pairs->items, pairs->count + 1, sizeof(void *));
	pairs->items[pairs->count++] = pair;
}

char *pairs_get(const struct pairs *pairs, const char *key)
{
	for (size_t i = 0; i < pairs->count; i++)
		if (bh_streq(pairs->items[i]->key, key))
			return *pairs->items[i]->value ? pairs->items[i]->value : NULL;
	return NULL;
}

void pairs_free(struct pairs *pairs)
{
	while (pairs->count > 0)
		bh_message_free(pairs->items[--pairs->count]);
	free(bh_take(&pairs->items));
}

int text_parse_query(const char *query, struct pairs *out, struct bh_err *err)
{
	while (*(query += strspn(query, "&"))) {
		size_t length = strcspn(query, "&"), key_length = strcspn(query, "=&");
		size_t skipped = key_length + (key_length < length);
		bh_auto(bh_freep) char *key = text_unescape(query, key_length, true);
		bh_auto(bh_freep) char *value =
			text_unescape(query + skipped, length - skipped, true);

		if (!key || !value)
			return bh_refuse(err, EINVAL,
					 "the query has a malformed %%-escape, or a NUL");
		if (out->count == QUERY_PAIRS_MAX)
			return bh_refuse(err, EINVAL, "a query has at most %d parts",
					 QUERY_PAIRS_MAX);
		pairs_add(out, bh_take(&key), bh_take(&value));
		query += length;
	}
	return 0;
}

/* Browsers leave a backslash as it is, so it escapes only a quote or another. */
static const char *read_value(const char *text, char *out)
{
	if (*text != '"') {
		memcpy(out, text, strcspn(text, ";" SPACES));
		return text;
	}
	for (text++; *text && *text != '"'; text++) {
		text += *text == '\\' && (text[1] == '"' || text[1] == '\\');
		*out++ = *text;
	}
	return text;
}

char *text_parameter(const char *header, const char *name)
{
	bh_auto(bh_freep) char *value = bh_alloc(strlen(header) + 1, 1);

	while ((header = strchr(header, ';'))) {
		const char *key = header + 1 + strspn(header + 1, SPACES);
		size_t length = strcspn(key, "=;");

		memset(value, 0, strlen(value));
		header = key[length] == '=' ? read_value(key + length + 1, value) : key + length;
		if (length == strlen(name) && strncasecmp(key, name, length) == 0)
			return bh_take(&value);
	}
	return NULL;
}

void text_add_base64(struct bh_buf *out, const void *data, size_t size)
{
	base64_encode_raw(bh_buf_reserve(out, BASE64_ENCODE_RAW_LENGTH(size)), size, data);
	bh_buf_commit(out, BASE64_ENCODE_RAW_LENGTH(size));
}

bool text_from_base64(const char *text, struct bh_buf *out)
{
	size_t length = strlen(text), size = BASE64_DECODE_LENGTH(length);
	struct base64_decode_ctx decoder;

	(strpbrk(text, "-_") ? base64url_decode_init : base64_decode_init)(&decoder);
	if (!base64_decode_update(&decoder, &size, bh_buf_reserve(out, size), length, text))
		return false;
	bh_buf_commit(out, size);
	return true;
}
