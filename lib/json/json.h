/*
 * JSON to protobuf-c messages and back, by reflection. The text is not trusted.
 *
 * A key matches a field whatever its case and underscores. A repeated message whose name ends in
 * "Entry", of a key and a value, is an object. An enum is the name of its value. Bytes and oneofs
 * are not supported. As in Go, null leaves a field alone and is zero in an array or a map, and a
 * key given twice has its last value, or both if they are messages.
 */
#pragma once

#include <fcntl.h>

#include "base/err.h"
#include "base/message.h"

#define JSON_MAX_SIZE (16 * BH_MIB)
#define JSON_MAX_DEPTH 64
#define JSON_MAX_VALUES 500000

enum json_flags {
	JSON_STRICT = 1 << 0, /* decoding: an unknown or repeated key, or null, is an error */
	JSON_CAMEL = 1 << 1,  /* encoding: snake_case names become camelCase */
	JSON_PRETTY = 1 << 2, /* encoding: indented, with a final newline */
};

/*
 * Decodes text into a new message. out is the address of its pointer, for bh_message_free. An error
 * reads "line 3: process.user.uid: expected a number, found a string".
 */
int json_decode(const char *text, size_t size, const ProtobufCMessageDescriptor *descriptor,
		unsigned flags, void *out, struct bh_err *err);

/* The same for a regular file, which errors name. -ENOENT if there is none. */
int json_load(int dir_fd, const char *path, const ProtobufCMessageDescriptor *descriptor,
	      unsigned flags, void *out, struct bh_err *err);

/* The same for a stream, read to its end. */
int json_load_fd(int fd, const char *name, const ProtobufCMessageDescriptor *descriptor,
		 unsigned flags, void *out, struct bh_err *err);

/*
 * json_decode and json_load with JSON_STRICT, for files that people write. null counts as absent
 * for the fields that nullable names, up to a NULL: those whose absence lifts no restriction.
 */
int json_decode_config(const char *text, size_t size, const ProtobufCMessageDescriptor *descriptor,
		       const char *const *nullable, void *out, struct bh_err *err);
int json_load_config(const char *path, const ProtobufCMessageDescriptor *descriptor,
		     const char *const *nullable, void *out, struct bh_err *err);

/* Writes the fields that are set. The caller frees the text. */
char *json_encode(const void *message, unsigned flags);

/* Output built by hand. A key is NULL for the outermost value, and inside an array. */
struct json_writer;

struct json_writer *json_writer_new(unsigned flags);

/* Frees the writer. The caller frees the text. */
char *json_writer_finish(struct json_writer *writer);

void json_open_object(struct json_writer *writer, const char *key);
void json_close_object(struct json_writer *writer);
void json_open_array(struct json_writer *writer, const char *key);
void json_close_array(struct json_writer *writer);

/* Bytes that are not UTF-8 become U+FFFD. A NULL value is null. */
void json_put_string(struct json_writer *writer, const char *key, const char *value);
void json_put_int(struct json_writer *writer, const char *key, int64_t value);
void json_put_uint(struct json_writer *writer, const char *key, uint64_t value);
void json_put_double(struct json_writer *writer, const char *key, double value);
void json_put_bool(struct json_writer *writer, const char *key, bool value);
void json_put_message(struct json_writer *writer, const char *key, const void *message);
