#include "json/json.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/stat.h>
#include <yajl/yajl_parse.h>

#include "base/alloc.h"
#include "base/file.h"
#include "json/value.h"

/* No field has a longer name. Not comparing such keys keeps a run of underscores cheap. */
#define KEY_MAX_SIZE 64

/* An object or array that is open. */
struct frame {
	enum {
		IN_MESSAGE,
		IN_ARRAY,
		IN_MAP,
		IN_UNKNOWN, /* the value of a key that matches no field */
	} place;
	ProtobufCMessage *message;
	const ProtobufCFieldDescriptor *field; /* of message; NULL after an unknown key */
	bool *seen;			       /* for each field of a message */
	char step[80]; /* to the value being read, for errors: ".uid" or "[3]" */
};

struct format {
	const ProtobufCMessageDescriptor *descriptor;
	unsigned flags;
	const char *const *nullable; /* optional */
};

struct decoder {
	struct format format;
	void *result;
	struct frame frames[JSON_MAX_DEPTH];
	size_t depth;
	size_t values;
	struct bh_err *err;
};

static int push(struct decoder *d, struct frame frame)
{
	if (d->depth == JSON_MAX_DEPTH)
		return bh_refuse(d->err, E2BIG, "nested deeper than the limit of %d levels",
				 JSON_MAX_DEPTH);
	if (frame.place == IN_MESSAGE)
		frame.seen = bh_alloc(frame.message->descriptor->n_fields + 1, sizeof(bool));
	d->frames[d->depth++] = frame;
	return 0;
}

static int check_required(const ProtobufCMessageDescriptor *descriptor, const bool *seen,
			  struct bh_err *err)
{
	for (unsigned i = 0; i < descriptor->n_fields; i++)
		if (descriptor->fields[i].label == PROTOBUF_C_LABEL_REQUIRED && !(seen && seen[i]))
			return bh_refuse(err, EINVAL, "\"%s\" is missing",
					 descriptor->fields[i].name);
	return 0;
}

static int read_single(struct decoder *d, const struct json_token *token,
		       const ProtobufCFieldDescriptor *field, void *value)
{
	if (json_store(token, field, value, d->err) < 0)
		return bh_err_result(d->err);
	if (field->type != PROTOBUF_C_TYPE_MESSAGE)
		return 0;
	if (token->kind == JSON_NULL)
		return check_required(field->descriptor, NULL, d->err);
	return push(d, (struct frame){ .place = IN_MESSAGE, .message = *(void **)value });
}

static int read_field(struct decoder *d, const struct json_token *token, void *message,
		      const ProtobufCFieldDescriptor *field)
{
	protobuf_c_boolean *present = field_presence(message, field);
	bool map = field_is_map(field);

	if (present)
		*present = true;
	if (field->label != PROTOBUF_C_LABEL_REPEATED)
		return read_single(d, token, field, field_member(message, field));
	if (token->kind == JSON_NULL)
		return 0;
	if (json_expect(token, map ? JSON_OBJECT : JSON_ARRAY, d->err) < 0)
		return bh_err_result(d->err);
	json_clear(message, field);
	return push(d, (struct frame){ map ? IN_MAP : IN_ARRAY, message, field });
}

static int read_root(struct decoder *d, const struct json_token *token)
{
	if (json_expect(token, JSON_OBJECT, d->err) < 0)
		return bh_err_result(d->err);
	d->result = bh_message_new(d->format.descriptor);
	return push(d, (struct frame){ .place = IN_MESSAGE, .message = d->result });
}

static bool allows_null(const struct format *format, const struct frame *top)
{
	if (!(format->flags & JSON_STRICT))
		return true;
	for (const char *const *name = format->nullable; name && *name; name++)
		if (top->place == IN_MESSAGE && bh_streq(*name, top->field->name))
			return true;
	return false;
}

static int read_value(struct decoder *d, const struct json_token *token)
{
	ProtobufCMessage *entry;
	struct frame *top;
	size_t count;

	if (++d->values > JSON_MAX_VALUES)
		return bh_refuse(d->err, E2BIG, "more than the limit of %d values",
				 JSON_MAX_VALUES);
	if (d->depth == 0)
		return read_root(d, token);
	top = &d->frames[d->depth - 1];
	if (top->place == IN_ARRAY)
		snprintf(top->step, sizeof(top->step), "[%zu]",
			 *field_count(top->message, top->field));
	if (token->kind == JSON_NULL && !allows_null(&d->format, top))
		return bh_refuse(d->err, EINVAL,
				 "null is not allowed: give a value, or leave it out");
	if (!top->field)
		return token->kind < JSON_OBJECT ? 0
						 : push(d, (struct frame){ .place = IN_UNKNOWN });
	if (top->place == IN_MESSAGE) {
		if (token->kind == JSON_NULL)
			return 0;
		top->seen[top->field - top->message->descriptor->fields] = true;
		return read_field(d, token, top->message, top->field);
	}
	if (top->place == IN_ARRAY)
		return read_single(d, token, top->field, json_append(top->message, top->field));
	count = *field_count(top->message, top->field);
	entry = *(void **)field_element(top->message, top->field, count - 1);
	return read_field(d, token, entry, entry_value_field(entry));
}

static bool key_matches(const struct json_token *key, const char *name)
{
	for (size_t i = 0; i < key->size; i++) {
		if (key->text[i] == '_')
			continue;
		name += strspn(name, "_");
		if (tolower((unsigned char)key->text[i]) != tolower((unsigned char)*name++))
			return false;
	}
	return name[strspn(name, "_")] == '\0';
}

static int select_field(struct decoder *d, struct frame *top, const struct json_token *key)
{
	const ProtobufCMessageDescriptor *descriptor = top->message->descriptor;
	bool strict = d->format.flags & JSON_STRICT;

	for (unsigned i = 0; i < descriptor->n_fields && key->size <= KEY_MAX_SIZE; i++) {
		if (key_matches(key, descriptor->fields[i].name)) {
			top->field = &descriptor->fields[i];
			return strict && top->seen[i] ? bh_refuse(d->err, EINVAL, "given twice")
						      : 0;
		}
	}
	top->field = NULL;
	return strict ? bh_refuse(d->err, EINVAL, "unknown key") : 0;
}

static int read_key(struct decoder *d, const struct json_token *key)
{
	struct frame *top = &d->frames[d->depth - 1];
	ProtobufCMessage *entry;

	if (top->place == IN_UNKNOWN)
		return 0;
	snprintf(top->step, sizeof(top->step), ".%.*s", (int)key->size, key->text);
	if (top->place == IN_MESSAGE)
		return select_field(d, top, key);
	entry = bh_message_new(top->field->descriptor);
	*(void **)json_append(top->message, top->field) = entry;
	return json_store(key, &entry->descriptor->fields[0], entry_key(entry), d->err);
}

static int read_end(struct decoder *d)
{
	struct frame *top = &d->frames[--d->depth];
	bh_auto(bh_freep) bool *seen = top->seen;
	const char *repeated;

	if (top->place == IN_MESSAGE)
		return check_required(top->message->descriptor, seen, d->err);
	if (top->place != IN_MAP)
		return 0;
	repeated = json_drop_duplicates(top->message, top->field);
	if (repeated && (d->format.flags & JSON_STRICT))
		return bh_refuse(d->err, EINVAL, "\"%.64s\" is given twice", repeated);
	return 0;
}

/* yajl's callbacks return whether to go on. */
static int on_token(void *d, enum json_kind kind, const void *text, size_t size)
{
	return read_value(d, &(struct json_token){ kind, text, size }) == 0;
}

static int on_null(void *d)
{
	return on_token(d, JSON_NULL, "", 0);
}

static int on_boolean(void *d, int value)
{
	const char *text = value ? "true" : "false";

	return on_token(d, JSON_BOOLEAN, text, strlen(text));
}

static int on_number(void *d, const char *text, size_t size)
{
	return on_token(d, JSON_NUMBER, text, size);
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
	struct decoder *d = context;

	if (memchr(text, '\0', size))
		return bh_refuse(d->err, EINVAL, "a string may not hold a NUL") == 0;
	return on_token(d, JSON_STRING, text, size);
}

static int on_key(void *context, const unsigned char *text, size_t size)
{
	struct decoder *d = context;

	d->frames[d->depth - 1].step[0] = '\0';
	if (memchr(text, '\0', size))
		return bh_refuse(d->err, EINVAL, "a key may not hold a NUL") == 0;
	return read_key(d, &(struct json_token){ JSON_STRING, (const char *)text, size }) == 0;
}

static int on_object(void *d)
{
	return on_token(d, JSON_OBJECT, "", 0);
}

static int on_array(void *d)
{
	return on_token(d, JSON_ARRAY, "", 0);
}

static int on_end(void *d)
{
	return read_end(d) == 0;
}

static const yajl_callbacks callbacks = {
	.yajl_null = on_null,
	.yajl_boolean = on_boolean,
	.yajl_number = on_number,
	.yajl_string = on_string,
	.yajl_start_map = on_object,
	.yajl_map_key = on_key,
	.yajl_end_map = on_end,
	.yajl_start_array = on_array,
	.yajl_end_array = on_end,
};

/* Prepends the line and the path of the value being read. */
static int locate(const struct decoder *d, const char *text, size_t offset)
{
	bh_auto(bh_buf_free) struct bh_buf path = { 0 };
	size_t line = 1;

	for (size_t i = 0; i < offset; i++)
		line += text[i] == '\n';
	for (size_t i = 0; i < d->depth; i++)
		bh_buf_printf(&path, "%s", d->frames[i].step);
	if (path.size)
		bh_err_prepend(d->err, "%s", bh_buf_text(&path) + 1);
	bh_defang(d->err->text);
	return bh_wrap(d->err, "line %zu", line);
}

/* Returns which half of a surrogate pair the text starts with: 1, 2, or 0 for neither. */
static int surrogate_half(const char *text, size_t size)
{
	if (size < 4 || strncasecmp(text, "\\ud", 3) != 0)
		return 0;
	return strchr("89abAB", text[3]) ? 1 : strchr("cdefCDEF", text[3]) ? 2 : 0;
}

/*
 * Returns the offset of an escaped surrogate without its other half, which yajl garbles, or else
 * size.
 */
static size_t find_lone_surrogate(const char *text, size_t size)
{
	const size_t escape = strlen("\\ud800");

	for (size_t i = 0; i < size; i++) {
		int half;

		if (text[i] != '\\')
			continue;
		half = surrogate_half(text + i, size - i);
		if (half == 1 && size - i > escape &&
		    surrogate_half(text + i + escape, size - i - escape) == 2)
			i += escape;
		else if (half)
			return i;
		i++;
	}
	return size;
}

static void explain_syntax(yajl_handle parser, struct bh_err *err)
{
	unsigned char *message = yajl_get_error(parser, false, NULL, 0);
	const char *text = (const char *)message;
	const char *cause = strstr(text, ": ");

	cause = cause ? cause + 2 : text;
	bh_err_set(err, EINVAL, false, "invalid JSON: %.*s", (int)strcspn(cause, "\n"), cause);
	yajl_free_error(parser, message);
}

/* Parses up to the first flaw that yajl cannot see, so that its error has a path too. */
static int parse(struct decoder *d, yajl_handle parser, const char *text, size_t size)
{
	size_t before_nul = strnlen(text, size);
	size_t sound = find_lone_surrogate(text, before_nul);
	yajl_status status = yajl_parse(parser, (const unsigned char *)text, sound);

	if (status == yajl_status_error)
		explain_syntax(parser, d->err);
	if (status != yajl_status_ok)
		return locate(d, text, bh_min(yajl_get_bytes_consumed(parser), sound));
	if (sound < before_nul)
		bh_err_set(d->err, EINVAL, false, "an escape is half of a surrogate pair");
	else if (sound < size)
		bh_err_set(d->err, EINVAL, false, "the text may not hold a NUL");
	else if ((status = yajl_complete_parse(parser)) == yajl_status_ok)
		return 0;
	else if (status == yajl_status_error)
		bh_err_set(d->err, EINVAL, false, "invalid JSON: %s",
			   d->values && !d->depth ? "text follows its end" : "it ends too soon");
	return locate(d, text, sound);
}

static bool starts_with(const char *text, size_t size, const char *mark)
{
	return size >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0;
}

static int decode(const char *text, size_t size, struct format format, void *out,
		  struct bh_err *err)
{
	struct decoder d = { .format = format, .err = err };
	size_t mark = starts_with(text, size, BH_BYTE_ORDER_MARK) ? strlen(BH_BYTE_ORDER_MARK) : 0;
	yajl_handle parser;
	int result;

	if (size > JSON_MAX_SIZE)
		return bh_refuse(err, EFBIG, "larger than the limit of %zu bytes", JSON_MAX_SIZE);
	if (starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff"))
		return bh_refuse(err, EINVAL, "the text is UTF-16; save it as UTF-8");
	parser = yajl_alloc(&callbacks, NULL, &d);
	result = parse(&d, parser, text + mark, size - mark);
	yajl_free(parser);
	while (d.depth)
		free(d.frames[--d.depth].seen);
	if (result < 0)
		bh_message_free(d.result);
	else
		*(void **)out = d.result;
	return result;
}

static int load_fd(int fd, const char *name, struct format format, void *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (bh_read_fd(fd, JSON_MAX_SIZE, &text, err) < 0 ||
	    decode(bh_buf_text(&text), text.size, format, out, err) < 0)
		return bh_wrap(err, "%s", name);
	return 0;
}

static int load(int dir_fd, const char *path, struct format format, void *out, struct bh_err *err)
{
	/* Without O_NONBLOCK, opening a FIFO waits for a writer. */
	bh_auto(bh_closep) int fd =
		openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	struct stat info;

	if (fd < 0 || fstat(fd, &info) < 0)
		return bh_fail(err, errno, "open %s", path);
	if (!S_ISREG(info.st_mode))
		return bh_refuse(err, EINVAL, "%s: not a regular file", path);
	return load_fd(fd, path, format, out, err);
}

int json_decode(const char *text, size_t size, const ProtobufCMessageDescriptor *descriptor,
		unsigned flags, void *out, struct bh_err *err)
{
	return decode(text, size, (struct format){ descriptor, flags }, out, err);
}

int json_load_fd(int fd, const char *name, const ProtobufCMessageDescriptor *descriptor,
		 unsigned flags, void *out, struct bh_err *err)
{
	return load_fd(fd, name, (struct format){ descriptor, flags }, out, err);
}

int json_load(int dir_fd, const char *path, const ProtobufCMessageDescriptor *descriptor,
	      unsigned flags, void *out, struct bh_err *err)
{
	return load(dir_fd, path, (struct format){ descriptor, flags }, out, err);
}

int json_decode_config(const char *text, size_t size, const ProtobufCMessageDescriptor *descriptor,
		       const char *const *nullable, void *out, struct bh_err *err)
{
	return decode(text, size, (struct format){ descriptor, JSON_STRICT, nullable }, out, err);
}

int json_load_config(const char *path, const ProtobufCMessageDescriptor *descriptor,
		     const char *const *nullable, void *out, struct bh_err *err)
{
	return load(AT_FDCWD, path, (struct format){ descriptor, JSON_STRICT, nullable }, out, err);
}
