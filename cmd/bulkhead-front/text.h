/* The small notations of HTTP. These are pure functions, and the caller frees what they give. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "oci/oci.pb-c.h"

bool text_is_token(const char *text);
bool text_to_number(const char *text, uint64_t most, uint64_t *out);
char *text_to_lower(const char *text, size_t length);

/* Whether a list with commas has a word, in any case. */
bool text_list_has(const char *list, const char *word);

/* Reads RFC 3339. */
bool text_to_time(const char *text, int64_t *unix_ns);

/* Undoes percent-encoding. Returns NULL if that is malformed, or stands for a NUL. */
char *text_unescape(const char *text, size_t length, bool plus_is_space);

/* Starts as { 0 }. */
struct pairs {
	Oci__StringEntry **items;
	size_t count;
};

/* Takes both. */
void pairs_add(struct pairs *pairs, char *key, char *value);

/* Returns the first value, or NULL if that is missing or empty. It stays the list's. */
char *pairs_get(const struct pairs *pairs, const char *key);
void pairs_free(struct pairs *pairs);

int text_parse_query(const char *query, struct pairs *out, struct bh_err *err);

/* Returns a parameter of a header such as Content-Disposition, or NULL. */
char *text_parameter(const char *header, const char *name);

void text_add_base64(struct bh_buf *out, const void *data, size_t size);

/* Takes either alphabet, with or without padding. */
bool text_from_base64(const char *text, struct bh_buf *out);
