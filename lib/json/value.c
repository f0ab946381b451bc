#include "json/value.h"

#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "base/buffer.h"

int json_expect(const struct json_token *token, enum json_kind kind, struct bh_err *err)
{
	static const char *const names[] = {
		[JSON_NULL] = "null",	     [JSON_BOOLEAN] = "true or false",
		[JSON_NUMBER] = "a number",  [JSON_STRING] = "a string",
		[JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array",
	};

	if (token->kind == kind)
		return 0;
	return bh_refuse(err, EINVAL, "expected %s, found %s", names[kind],
			 token->kind == JSON_BOOLEAN ? token->text : names[token->kind]);
}

static char *token_text(const struct json_token *token)
{
	char *text = bh_alloc(token->size + 1, 1);

	return memcpy(text, token->text, token->size);
}

static int store_integer(const char *text, ProtobufCType type, void *value, struct bh_err *err)
{
	bool is_signed = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_INT64;
	bool wide = type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64;
	uint64_t max = (wide ? UINT64_MAX : UINT32_MAX) >> is_signed;
	uint64_t max_negative = is_signed ? max + 1 : 0;
	bool negative = *text == '-';
	uint64_t magnitude;
	char *end;

	errno = 0;
	magnitude = strtoull(text + negative, &end, 10);
	if (*end)
		return bh_refuse(err, EINVAL, "expected a whole number, found %.40s", text);
	if (errno || magnitude > (negative ? max_negative : max))
		return bh_refuse(err, ERANGE,
				 "%.40s is out of range (%s%" PRIu64 " to %" PRIu64 ")", text,
				 is_signed ? "-" : "", max_negative, max);
	if (wide)
		*(uint64_t *)value = negative ? -magnitude : magnitude;
	else
		*(uint32_t *)value = (uint32_t)(negative ? -magnitude : magnitude);
	return 0;
}

static int store_number(const struct json_token *token, ProtobufCType type, void *value,
			struct bh_err *err)
{
	bh_auto(bh_freep) char *text = token_text(token);
	double real;

	if (type == PROTOBUF_C_TYPE_DOUBLE)
		real = *(double *)value = strtod(text, NULL);
	else if (type == PROTOBUF_C_TYPE_FLOAT)
		real = *(float *)value = strtof(text, NULL);
	else
		return store_integer(text, type, value, err);
	return isfinite(real) ? 0 : bh_refuse(err, ERANGE, "%.40s is out of range", text);
}

static int store_enum(const struct json_token *token, const ProtobufCEnumDescriptor *choices,
		      int *value, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = token_text(token);
	bh_auto(bh_buf_free) struct bh_buf names = { 0 };

	for (unsigned i = 0; i < choices->n_values; i++) {
		if (strcasecmp(text, choices->values[i].name) == 0) {
			*value = choices->values[i].value;
			return 0;
		}
		bh_buf_printf(&names, "%s%s", i ? ", " : "", choices->values[i].name);
	}
	bh_defang(text);
	return bh_refuse(err, EINVAL, "\"%.64s\" is not one of %s", text, bh_buf_text(&names));
}

static enum json_kind kind_of(const ProtobufCFieldDescriptor *field)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_BOOL:
		return JSON_BOOLEAN;
	case PROTOBUF_C_TYPE_ENUM:
	case PROTOBUF_C_TYPE_STRING:
	case PROTOBUF_C_TYPE_BYTES:
		return JSON_STRING;
	case PROTOBUF_C_TYPE_MESSAGE:
		return JSON_OBJECT;
	default:
		return JSON_NUMBER;
	}
}

int json_store(const struct json_token *token, const ProtobufCFieldDescriptor *field, void *value,
	       struct bh_err *err)
{
	void **pointer = value;

	if (token->kind == JSON_NULL && !field_is_pointer(field))
		return 0;
	if (token->kind != JSON_NULL && json_expect(token, kind_of(field), err) < 0)
		return bh_err_result(err);
	switch (field->type) {
	case PROTOBUF_C_TYPE_BOOL:
		*(protobuf_c_boolean *)value = *token->text == 't';
		return 0;
	case PROTOBUF_C_TYPE_ENUM:
		return store_enum(token, field->descriptor, value, err);
	case PROTOBUF_C_TYPE_STRING:
		if (*pointer != field->default_value)
			free(*pointer);
		*pointer = token_text(token);
		return 0;
	case PROTOBUF_C_TYPE_MESSAGE:
		if (!*pointer)
			*pointer = bh_message_new(field->descriptor);
		return 0;
	case PROTOBUF_C_TYPE_BYTES:
		return bh_refuse(err, ENOTSUP, "cannot be set from JSON");
	default:
		return store_number(token, field_type(field), value, err);
	}
}

void *json_append(void *message, const ProtobufCFieldDescriptor *field)
{
	void **array = field_member(message, field);
	size_t index = (*field_count(message, field))++;

	/* The capacity is the next power of two, so it needs no member of its own. */
	if ((index & (index - 1)) == 0)
		*array = bh_realloc(*array, index ? 2 * index : 1, field_size(field));
	return memset(field_element(message, field, index), 0, field_size(field));
}

void json_clear(void *message, const ProtobufCFieldDescriptor *field)
{
	void ***array = field_member(message, field);
	size_t *count = field_count(message, field);

	for (size_t i = 0; i < *count; i++) {
		if (field->type == PROTOBUF_C_TYPE_MESSAGE)
			bh_message_free((*array)[i]);
		else if (field->type == PROTOBUF_C_TYPE_STRING)
			free((*array)[i]);
	}
	free(bh_take(array));
	*count = 0;
}

static int compare_positions(const void *a, const void *b, void *context)
{
	ProtobufCMessage *const *entries = context;
	size_t left = *(const size_t *)a, right = *(const size_t *)b;

	return strcmp(*entry_key(entries[left]), *entry_key(entries[right]))
		       ?: (left > right) - (left < right);
}

/*
 * Duplicates are found by sorting, since the text's author could choose keys that collide in a hash
 * table.
 */
const char *json_drop_duplicates(void *message, const ProtobufCFieldDescriptor *field)
{
	ProtobufCMessage **entries = *(void **)field_member(message, field);
	size_t *count = field_count(message, field);
	bh_auto(bh_freep) size_t *order = bh_alloc(*count + 1, sizeof(*order));
	const char *repeated = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++)
		order[i] = i;
	qsort_r(order, *count, sizeof(*order), compare_positions, entries);
	for (size_t i = 1; i < *count; i++) {
		const char *key = *entry_key(entries[order[i]]);

		if (bh_streq(key, *entry_key(entries[order[i - 1]]))) {
			bh_message_free(bh_take(&entries[order[i - 1]]));
			repeated = key;
		}
	}
	for (size_t i = 0; i < *count; i++)
		if (entries[i])
			entries[kept++] = entries[i];
	*count = kept;
	return repeated;
}
