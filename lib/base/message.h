/* Ownership of protobuf-c messages, of any type. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"

/* Frees a message whose every part came from malloc, as unpacked and decoded ones do. */
static inline void bh_message_free(void *message)
{
	if (message)
		protobuf_c_message_free_unpacked(message, NULL);
}

static inline void bh_message_freep(void *pointer)
{
	bh_message_free(*(void **)pointer);
}

/* Returns a new message with no field set. */
void *bh_message_new(const ProtobufCMessageDescriptor *descriptor);

/* Returns a deep copy, or NULL for NULL. */
void *bh_message_copy(const void *message);

/* Returns a deep copy of a repeated field, and sets *count_out to count. */
void *bh_message_copy_list(const void *messages, size_t count, size_t *count_out);

/* Whether two messages of one type hold the same. */
bool bh_message_equal(const void *a, const void *b);

/* Appends a message's packed bytes to out. */
void bh_message_pack(const void *message, struct bh_buf *out);
