/* What the two ends of ttrpc share: frames, status codes and bounded decoding. */
#pragma once

#include "base/buffer.h"
#include "ttrpc/ttrpc.h"
#include "ttrpc/ttrpc.pb-c.h"

#define WIRE_HEADER_SIZE 10

enum wire_type {
	WIRE_REQUEST = 1,
	WIRE_RESPONSE = 2,
};

/* A frame as it arrives. Starts as { 0 }. */
struct wire_frame {
	uint8_t header[WIRE_HEADER_SIZE];
	size_t header_size;
	uint32_t stream;
	uint32_t body_size;
	struct bh_buf body;
	struct bh_fds fds;
};

/*
 * Reads more of a frame without blocking, and never past its end. Returns 0 once it is whole,
 * -EAGAIN, -ENOTCONN, or -EPROTO for a bad header.
 */
int wire_receive(int fd, enum wire_type type, struct wire_frame *frame);
void wire_frame_clear(struct wire_frame *frame);

/* Appends a frame. -EMSGSIZE if the envelope is too large. */
int wire_append(struct bh_buf *out, enum wire_type type, uint32_t stream, const void *envelope);

/* Packs a message, which may be NULL. The caller frees the data. */
ProtobufCBinaryData wire_pack(const void *message);

/*
 * Unpacks a message. Returns NULL if it is malformed, or would take far more memory than its bytes
 * do.
 */
void *wire_unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *data, size_t size);

int wire_code_from_errno(int code);

/* Fills in everything of a status but its message. */
void wire_status_from_error(const struct bh_err *err, Ttrpc__Status *status);

/* Records the failure that a peer reports. Numbers that are out of range are replaced. */
int wire_status_to_error(const Ttrpc__Status *status, struct bh_err *err);
