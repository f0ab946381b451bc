#include "ttrpc/wire.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/message.h"

#define READ_CHUNK_SIZE (64 * BH_KIB)

/* Two bytes can stand for a whole structure, so the size of a body does not bound its memory. */
#define UNPACKED_SIZE_MAX (8 * TTRPC_BODY_MAX)
#define ALLOCATION_OVERHEAD 32

#define GRPC_UNKNOWN 2
#define ERRNO_MAX 4095

static const struct {
	int grpc, code;
} status_codes[] = {
	{ 3, EINVAL }, { 4, ETIMEDOUT }, { 5, ESRCH },	   { 6, EEXIST },
	{ 9, EBUSY },  { 12, ENOSYS },	 { 14, ENOTCONN }, { 4, ETIME },
};

static ssize_t receive(int fd, void *out, size_t size, struct wire_frame *frame)
{
	ssize_t got = bh_receive(fd, out, size, &frame->fds, MSG_DONTWAIT);

	return got > 0 || got == -EAGAIN ? got : -ENOTCONN;
}

static int parse_header(struct wire_frame *frame, enum wire_type type)
{
	struct bh_reader r = { .next = frame->header, .left = WIRE_HEADER_SIZE };

	frame->body_size = bh_read_be32(&r);
	frame->stream = bh_read_be32(&r);
	if (frame->body_size > TTRPC_BODY_MAX || frame->stream % 2 == 0 || bh_read_u8(&r) != type)
		return -EPROTO;
	return 0;
}

int wire_receive(int fd, enum wire_type type, struct wire_frame *frame)
{
	ssize_t got;

	while (frame->header_size < WIRE_HEADER_SIZE) {
		got = receive(fd, frame->header + frame->header_size,
			      WIRE_HEADER_SIZE - frame->header_size, frame);
		if (got < 0)
			return (int)got;
		frame->header_size += got;
	}
	if (parse_header(frame, type) < 0)
		return -EPROTO;
	while (frame->body.size < frame->body_size) {
		size_t wanted = bh_min(frame->body_size - frame->body.size, READ_CHUNK_SIZE);

		got = receive(fd, bh_buf_reserve(&frame->body, wanted), wanted, frame);
		if (got < 0)
			return (int)got;
		bh_buf_commit(&frame->body, got);
	}
	return 0;
}

void wire_frame_clear(struct wire_frame *frame)
{
	bh_buf_free(&frame->body);
	bh_fds_close(&frame->fds);
	frame->header_size = 0;
}

int wire_append(struct bh_buf *out, enum wire_type type, uint32_t stream, const void *envelope)
{
	size_t size = protobuf_c_message_get_packed_size(envelope);
	const uint32_t words[] = { htobe32(size), htobe32(stream) };
	const uint8_t type_and_flags[] = { type, 0 };

	if (size > TTRPC_BODY_MAX)
		return -EMSGSIZE;
	bh_buf_append(out, words, sizeof(words));
	bh_buf_append(out, type_and_flags, sizeof(type_and_flags));
	bh_message_pack(envelope, out);
	return 0;
}

ProtobufCBinaryData wire_pack(const void *message)
{
	ProtobufCBinaryData packed = { 0 };

	if (message) {
		packed.data = bh_alloc(protobuf_c_message_get_packed_size(message), 1);
		packed.len = protobuf_c_message_pack(message, packed.data);
	}
	return packed;
}

static void *alloc_from_budget(void *budget, size_t size)
{
	size_t *left = budget;

	if (*left < ALLOCATION_OVERHEAD || size > *left - ALLOCATION_OVERHEAD)
		return NULL;
	*left -= size + ALLOCATION_OVERHEAD;
	return malloc(size ?: 1);
}

static void free_from_budget(void *budget, void *memory)
{
	free(memory);
}

void *wire_unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *data, size_t size)
{
	size_t budget = UNPACKED_SIZE_MAX;
	ProtobufCAllocator allocator = { alloc_from_budget, free_from_budget, &budget };

	return protobuf_c_message_unpack(descriptor, &allocator, size, data);
}

int wire_code_from_errno(int code)
{
	for (size_t i = 0; i < bh_countof(status_codes); i++)
		if (status_codes[i].code == code)
			return status_codes[i].grpc;
	return GRPC_UNKNOWN;
}

static int code_to_errno(int code)
{
	for (size_t i = 0; i < bh_countof(status_codes); i++)
		if (status_codes[i].grpc == code)
			return status_codes[i].code;
	return EIO;
}

void wire_status_from_error(const struct bh_err *err, Ttrpc__Status *status)
{
	status->code = wire_code_from_errno(err->code);
	status->error_number = -bh_err_result(err);
	status->kind = err->kind;
	status->reason = err->reason;
	/* A method that a third party lacks is not one that we lack. */
	if (ttrpc_peer_lacks_method(err))
		status->kind = BH_ERR_UNSUPPORTED;
}

int wire_status_to_error(const Ttrpc__Status *status, struct bh_err *err)
{
	bool has_errno = status->error_number > 0 && status->error_number <= ERRNO_MAX;
	bool has_kind = status->kind < BH_ERR_KIND_COUNT && status->kind != BH_ERR_TRANSPORT;
	int code = has_errno ? (int)status->error_number : code_to_errno(status->code);

	if (code == ENOTCONN)
		code = EREMOTEIO;
	else if (code == ETIMEDOUT)
		code = ETIME;
	bh_err_set(err, code, false, "%s", status->message);
	err->kind = has_kind ? status->kind : BH_ERR_INTERNAL;
	err->reason = status->reason < BH_REASON_COUNT ? status->reason : BH_REASON_NONE;
	err->from_peer = true;
	return bh_err_result(err);
}
