/*
 * Stores JSON values in the fields of a message. decode.c keeps track of where they are in the
 * text.
 */
#pragma once

#include "base/err.h"
#include "json/reflect.h"

enum json_kind {
	JSON_NULL,
	JSON_BOOLEAN,
	JSON_NUMBER,
	JSON_STRING,
	JSON_OBJECT,
	JSON_ARRAY,
};

/* A scalar, or the start of an object or array. The text has no terminator. */
struct json_token {
	enum json_kind kind;
	const char *text;
	size_t size;
};

int json_expect(const struct json_token *token, enum json_kind kind, struct bh_err *err);

/* Converts a token to one value of the field's type. For a message, it only makes sure of one. */
int json_store(const struct json_token *token, const ProtobufCFieldDescriptor *field, void *value,
	       struct bh_err *err);

/* Returns a new, zeroed element of a repeated field. */
void *json_append(void *message, const ProtobufCFieldDescriptor *field);

/* Empties a repeated field. */
void json_clear(void *message, const ProtobufCFieldDescriptor *field);

/* Keeps the last entry of a map for each key, and their order. Returns a repeated key, or NULL. */
const char *json_drop_duplicates(void *message, const ProtobufCFieldDescriptor *field);
