#include "json/span.h"

#include <yajl/yajl_parse.h>

#include "base/alloc.h"

#define SPACES " \t\n\v\f\r"

struct walk {
	yajl_handle parser;
	struct json_span whole;
	bool (*visit)(void *context, const char *key, struct json_span value);
	void *context;
	size_t depth;
	struct bh_buf key;
	size_t key_end;
};

static struct json_span skip(struct json_span span, const char *characters)
{
	while (span.size > 0 && *span.text && strchr(characters, *span.text))
		span = (struct json_span){ span.text + 1, span.size - 1 };
	return span;
}

static bool parse(yajl_handle parser, struct json_span span)
{
	bool is_valid =
		span.text &&
		yajl_parse(parser, (const uint8_t *)span.text, span.size) == yajl_status_ok &&
		yajl_complete_parse(parser) == yajl_status_ok;

	yajl_free(parser);
	return is_valid;
}

bool json_span_is_valid(struct json_span span)
{
	return parse(yajl_alloc(NULL, NULL, NULL), span);
}

bool json_span_is_object(struct json_span span)
{
	span = skip(span, SPACES);
	return span.size > 0 && *span.text == '{';
}

bool json_span_is(struct json_span span, const char *literal)
{
	return span.text && span.size == strlen(literal) &&
	       memcmp(span.text, literal, span.size) == 0;
}

/* A number at the very end is reported after the text, where no offset means anything. */
static int on_value_end(void *context)
{
	struct walk *walk = context;
	size_t end = yajl_get_bytes_consumed(walk->parser);
	struct json_span value = { walk->whole.text + walk->key_end, end - walk->key_end };

	if (walk->depth != 1)
		return true;
	if (end <= walk->key_end || end > walk->whole.size)
		return false;
	return walk->visit(walk->context, bh_buf_text(&walk->key), skip(value, SPACES ":"));
}

static int on_boolean(void *context, int value)
{
	return on_value_end(context);
}

static int on_number(void *context, const char *text, size_t size)
{
	return on_value_end(context);
}

static int on_string(void *context, const uint8_t *text, size_t size)
{
	return on_value_end(context);
}

/* A key with a NUL becomes empty, so that it cannot pass for its first part. */
static int on_key(void *context, const uint8_t *text, size_t size)
{
	struct walk *walk = context;

	if (walk->depth == 1) {
		bh_buf_free(&walk->key);
		bh_buf_append(&walk->key, text, memchr(text, '\0', size) ? 0 : size);
		walk->key_end = yajl_get_bytes_consumed(walk->parser);
	}
	return true;
}

static int on_open(void *context)
{
	((struct walk *)context)->depth++;
	return true;
}

static int on_close(void *context)
{
	((struct walk *)context)->depth--;
	return on_value_end(context);
}

void json_span_each(struct json_span object,
		    bool (*visit)(void *context, const char *key, struct json_span value),
		    void *context)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_value_end,
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_open,
		.yajl_map_key = on_key,
		.yajl_end_map = on_close,
		.yajl_start_array = on_open,
		.yajl_end_array = on_close,
	};
	struct walk walk = { .whole = object, .visit = visit, .context = context };

	if (!json_span_is_object(object))
		return;
	walk.parser = yajl_alloc(&callbacks, NULL, &walk);
	parse(walk.parser, object);
	bh_buf_free(&walk.key);
}

struct search {
	const char *key;
	struct json_span found;
};

static bool compare_key(void *context, const char *key, struct json_span value)
{
	struct search *search = context;

	if (bh_streq(key, search->key))
		search->found = json_span_is(value, "null") ? (struct json_span){ 0 } : value;
	return true;
}

struct json_span json_span_get(struct json_span object, const char *key)
{
	struct search search = { key };

	json_span_each(object, compare_key, &search);
	return search.found;
}

static int append_string(void *out, const uint8_t *text, size_t size)
{
	bh_buf_append(out, text, size);
	return true;
}

bool json_span_read(struct json_span string, struct bh_buf *out)
{
	static const yajl_callbacks callbacks = { .yajl_string = append_string };

	return string.size > 0 && *string.text == '"' &&
	       parse(yajl_alloc(&callbacks, NULL, out), string);
}

char *json_span_get_text(struct json_span object, const char *key)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (!json_span_read(json_span_get(object, key), &text) ||
	    strlen(bh_buf_text(&text)) != text.size)
		return NULL;
	return bh_strdup(bh_buf_text(&text));
}
