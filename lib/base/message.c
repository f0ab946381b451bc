#include "base/message.h"

#include "base/alloc.h"

void *bh_message_new(const ProtobufCMessageDescriptor *descriptor)
{
	void *message = bh_alloc(1, descriptor->sizeof_message);

	protobuf_c_message_init(descriptor, message);
	return message;
}

void *bh_message_copy(const void *message)
{
	const ProtobufCMessage *base = message;
	bh_auto(bh_freep) uint8_t *packed = NULL;
	size_t size;

	if (!message)
		return NULL;
	packed = bh_alloc(protobuf_c_message_get_packed_size(base), 1);
	size = protobuf_c_message_pack(base, packed);
	return protobuf_c_message_unpack(base->descriptor, NULL, size, packed);
}

void *bh_message_copy_list(const void *messages, size_t count, size_t *count_out)
{
	void **copy = bh_alloc(count + 1, sizeof(void *));

	for (size_t i = 0; i < count; i++)
		copy[i] = bh_message_copy(((void *const *)messages)[i]);
	*count_out = count;
	return copy;
}

void bh_message_pack(const void *message, struct bh_buf *out)
{
	size_t size = protobuf_c_message_get_packed_size(message);

	bh_buf_commit(out, protobuf_c_message_pack(message, bh_buf_reserve(out, size)));
}

bool bh_message_equal(const void *a, const void *b)
{
	bh_auto(bh_buf_free) struct bh_buf first = { 0 }, second = { 0 };

	bh_message_pack(a, &first);
	bh_message_pack(b, &second);
	return first.size == second.size &&
	       memcmp(bh_buf_text(&first), bh_buf_text(&second), first.size) == 0;
}
