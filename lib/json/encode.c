#include "json/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <yajl/yajl_gen.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "json/reflect.h"

struct json_writer {
	yajl_gen generator;
	unsigned flags;
	struct bh_buf text;
};

static void collect(void *text, const char *data, size_t size)
{
	bh_buf_append(text, data, size);
}

struct json_writer *json_writer_new(unsigned flags)
{
	struct json_writer *writer = bh_new(struct json_writer);

	writer->flags = flags;
	writer->generator = yajl_gen_alloc(NULL);
	yajl_gen_config(writer->generator, yajl_gen_print_callback, collect, &writer->text);
	yajl_gen_config(writer->generator, yajl_gen_beautify, (flags & JSON_PRETTY) != 0);
	yajl_gen_config(writer->generator, yajl_gen_indent_string, "  ");
	return writer;
}

char *json_writer_finish(struct json_writer *writer)
{
	char *text = (char *)writer->text.data ?: bh_strdup("");

	yajl_gen_free(writer->generator);
	free(writer);
	return text;
}

/* Writes a key or a string. NULL writes nothing. */
static void write_text(struct json_writer *writer, const char *text)
{
	bh_auto(bh_buf_free) struct bh_buf valid = { 0 };

	if (!text)
		return;
	while (*text) {
		size_t length = bh_utf8_size(text);

		if (length)
			bh_buf_append(&valid, text, length);
		else
			bh_buf_printf(&valid, "\xef\xbf\xbd");
		text += length ?: 1;
	}
	yajl_gen_string(writer->generator, (const unsigned char *)bh_buf_text(&valid), valid.size);
}

/*
 * Closes an object or array. An empty one is put on one line, where yajl would spread it over
 * three.
 */
static void close_with(struct json_writer *writer, yajl_gen_status (*closer)(yajl_gen))
{
	struct bh_buf *text = &writer->text;
	size_t start = text->size, gap;
	char *opened;

	closer(writer->generator);
	if (start < 2 || !strchr("[{", text->data[start - 2]) || text->data[start - 1] != '\n')
		return;
	opened = (char *)text->data + start - 1;
	gap = strspn(opened, " \n");
	memmove(opened, opened + gap, strlen(opened + gap) + 1);
	text->size -= gap;
}

void json_open_object(struct json_writer *writer, const char *key)
{
	write_text(writer, key);
	yajl_gen_map_open(writer->generator);
}

void json_close_object(struct json_writer *writer)
{
	close_with(writer, yajl_gen_map_close);
}

void json_open_array(struct json_writer *writer, const char *key)
{
	write_text(writer, key);
	yajl_gen_array_open(writer->generator);
}

void json_close_array(struct json_writer *writer)
{
	close_with(writer, yajl_gen_array_close);
}

void json_put_string(struct json_writer *writer, const char *key, const char *value)
{
	write_text(writer, key);
	if (value)
		write_text(writer, value);
	else
		yajl_gen_null(writer->generator);
}

void json_put_int(struct json_writer *writer, const char *key, int64_t value)
{
	write_text(writer, key);
	yajl_gen_integer(writer->generator, value);
}

void json_put_uint(struct json_writer *writer, const char *key, uint64_t value)
{
	char digits[sizeof("18446744073709551615")];

	write_text(writer, key);
	yajl_gen_number(writer->generator, digits, sprintf(digits, "%" PRIu64, value));
}

void json_put_double(struct json_writer *writer, const char *key, double value)
{
	char digits[32];

	write_text(writer, key);
	if (!isfinite(value)) {
		yajl_gen_null(writer->generator);
		return;
	}
	snprintf(digits, sizeof(digits), "%.15g", value);
	if (strtod(digits, NULL) != value)
		snprintf(digits, sizeof(digits), "%.17g", value);
	yajl_gen_number(writer->generator, digits, strlen(digits));
}

void json_put_bool(struct json_writer *writer, const char *key, bool value)
{
	write_text(writer, key);
	yajl_gen_bool(writer->generator, value);
}

static const char *enum_name(const ProtobufCEnumDescriptor *choices, int number)
{
	const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(choices, number);

	return value ? value->name : NULL;
}

static void put_single(struct json_writer *writer, const char *key,
		       const ProtobufCFieldDescriptor *field, const void *value)
{
	switch (field_type(field)) {
	case PROTOBUF_C_TYPE_INT32:
		return json_put_int(writer, key, *(const int32_t *)value);
	case PROTOBUF_C_TYPE_INT64:
		return json_put_int(writer, key, *(const int64_t *)value);
	case PROTOBUF_C_TYPE_UINT32:
		return json_put_uint(writer, key, *(const uint32_t *)value);
	case PROTOBUF_C_TYPE_UINT64:
		return json_put_uint(writer, key, *(const uint64_t *)value);
	case PROTOBUF_C_TYPE_FLOAT:
		return json_put_double(writer, key, *(const float *)value);
	case PROTOBUF_C_TYPE_DOUBLE:
		return json_put_double(writer, key, *(const double *)value);
	case PROTOBUF_C_TYPE_BOOL:
		return json_put_bool(writer, key, *(const protobuf_c_boolean *)value);
	case PROTOBUF_C_TYPE_ENUM:
		return json_put_string(writer, key,
				       enum_name(field->descriptor, *(const int *)value));
	case PROTOBUF_C_TYPE_STRING:
		return json_put_string(writer, key, *(char *const *)value);
	case PROTOBUF_C_TYPE_MESSAGE:
		return json_put_message(writer, key, *(void *const *)value);
	default:
		return json_put_string(writer, key, NULL);
	}
}

static void put_field(struct json_writer *writer, const char *key, const void *message,
		      const ProtobufCFieldDescriptor *field)
{
	if (field_is_map(field)) {
		ProtobufCMessage **entries = *(void **)field_member(message, field);

		json_open_object(writer, key);
		for (size_t i = 0; i < *field_count(message, field); i++)
			put_field(writer, *entry_key(entries[i]) ?: "", entries[i],
				  entry_value_field(entries[i]));
		json_close_object(writer);
	} else if (field->label == PROTOBUF_C_LABEL_REPEATED) {
		json_open_array(writer, key);
		for (size_t i = 0; i < *field_count(message, field); i++)
			put_single(writer, NULL, field, field_element(message, field, i));
		json_close_array(writer);
	} else {
		put_single(writer, key, field, field_member(message, field));
	}
}

static bool is_set(const void *message, const ProtobufCFieldDescriptor *field)
{
	const protobuf_c_boolean *present = field_presence(message, field);
	const void *pointer;

	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		return *field_count(message, field) > 0;
	if (!field_is_pointer(field))
		return !present || *present;
	pointer = *(void **)field_member(message, field);
	return pointer &&
	       (pointer != field->default_value || field->label == PROTOBUF_C_LABEL_REQUIRED);
}

static void to_camel_case(char *name)
{
	char *out = name;
	bool capital = false;

	for (; *name; name++) {
		bool underscore = *name == '_';

		if (!underscore)
			*out++ = (char)(capital ? toupper((unsigned char)*name) : *name);
		capital = underscore;
	}
	*out = '\0';
}

void json_put_message(struct json_writer *writer, const char *key, const void *message)
{
	const ProtobufCMessage *base = message;

	if (!message)
		return json_put_string(writer, key, NULL);
	json_open_object(writer, key);
	for (unsigned i = 0; i < base->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &base->descriptor->fields[i];
		bh_auto(bh_freep) char *name = NULL;

		if (!is_set(message, field))
			continue;
		name = bh_strdup(field->name);
		if (writer->flags & JSON_CAMEL)
			to_camel_case(name);
		put_field(writer, name, message, field);
	}
	json_close_object(writer);
}

char *json_encode(const void *message, unsigned flags)
{
	struct json_writer *writer = json_writer_new(flags);

	json_put_message(writer, NULL, message);
	return json_writer_finish(writer);
}
