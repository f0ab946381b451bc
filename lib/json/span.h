/*
 * Parts of a JSON text, left where they are, for documents whose shape no message describes. The
 * text is not trusted. A span that is missing has no text, and every function takes one.
 */
#pragma once

#include "base/buffer.h"

struct json_span {
	const char *text;
	size_t size;
};

/* Whether it is one whole value. */
bool json_span_is_valid(struct json_span span);

bool json_span_is_object(struct json_span span);

/* Whether it is exactly this text, such as "true". */
bool json_span_is(struct json_span span, const char *literal);

/* Calls visit for each member of an object, until that returns false or the text has a flaw. */
void json_span_each(struct json_span object,
		    bool (*visit)(void *context, const char *key, struct json_span value),
		    void *context);

/* Returns the last member of that name. null counts as missing. */
struct json_span json_span_get(struct json_span object, const char *key);

/* Appends a string's bytes, which may include NUL. False if it is not a string. */
bool json_span_read(struct json_span string, struct bh_buf *out);

/* Returns a member that is a string without a NUL, or else NULL. The caller frees it. */
char *json_span_get_text(struct json_span object, const char *key);
