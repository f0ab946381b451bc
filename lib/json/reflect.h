/* Access to the fields of a protobuf-c message by their descriptors, for the JSON module alone. */
#pragma once

#include "base/message.h"

static inline void *field_member(const void *message, const ProtobufCFieldDescriptor *field)
{
	return (char *)message + field->offset;
}

/* Returns the address of a repeated field's count. */
static inline size_t *field_count(const void *message, const ProtobufCFieldDescriptor *field)
{
	return (size_t *)((char *)message + field->quantifier_offset);
}

static inline bool field_is_pointer(const ProtobufCFieldDescriptor *field)
{
	return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;
}

/* The has_NAME member, or NULL for a field without one. */
static inline protobuf_c_boolean *field_presence(const void *message,
						 const ProtobufCFieldDescriptor *field)
{
	if (field->label != PROTOBUF_C_LABEL_OPTIONAL || field_is_pointer(field))
		return NULL;
	return (protobuf_c_boolean *)((char *)message + field->quantifier_offset);
}

/* The field's type without regard to its encoding on the wire. */
static inline ProtobufCType field_type(const ProtobufCFieldDescriptor *field)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_SINT32:
	case PROTOBUF_C_TYPE_SFIXED32:
		return PROTOBUF_C_TYPE_INT32;
	case PROTOBUF_C_TYPE_SINT64:
	case PROTOBUF_C_TYPE_SFIXED64:
		return PROTOBUF_C_TYPE_INT64;
	case PROTOBUF_C_TYPE_FIXED32:
		return PROTOBUF_C_TYPE_UINT32;
	case PROTOBUF_C_TYPE_FIXED64:
		return PROTOBUF_C_TYPE_UINT64;
	default:
		return field->type;
	}
}

/* The size of one value. */
static inline size_t field_size(const ProtobufCFieldDescriptor *field)
{
	switch (field_type(field)) {
	case PROTOBUF_C_TYPE_STRING:
	case PROTOBUF_C_TYPE_MESSAGE:
		return sizeof(void *);
	case PROTOBUF_C_TYPE_BYTES:
		return sizeof(ProtobufCBinaryData);
	case PROTOBUF_C_TYPE_INT64:
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_DOUBLE:
		return sizeof(uint64_t);
	default:
		return sizeof(uint32_t);
	}
}

static inline void *field_element(const void *message, const ProtobufCFieldDescriptor *field,
				  size_t index)
{
	return *(char **)field_member(message, field) + index * field_size(field);
}

static inline bool field_is_map(const ProtobufCFieldDescriptor *field)
{
	const ProtobufCMessageDescriptor *entry = field->descriptor;
	size_t length;

	if (field->label != PROTOBUF_C_LABEL_REPEATED || field->type != PROTOBUF_C_TYPE_MESSAGE)
		return false;
	length = strlen(entry->name);
	return entry->n_fields == 2 && bh_streq(entry->fields[0].name, "key") &&
	       entry->fields[0].type == PROTOBUF_C_TYPE_STRING && length >= strlen("Entry") &&
	       bh_streq(entry->name + length - strlen("Entry"), "Entry");
}

static inline char **entry_key(const ProtobufCMessage *entry)
{
	return field_member(entry, &entry->descriptor->fields[0]);
}

static inline const ProtobufCFieldDescriptor *entry_value_field(const ProtobufCMessage *entry)
{
	return &entry->descriptor->fields[1];
}
