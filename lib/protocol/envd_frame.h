/*
 * The frames of protocol/envd.proto: a size in four bytes, little-endian, and a message. The peer
 * may be hostile. Each call blocks until its deadline, from base/clock.h, and returns 0 or -errno.
 */
#pragma once

#include "base/message.h"
#include "protocol/envd.pb-c.h"

#define ENVD_VERSION 1

/* The most data in one Chunk or Reply. */
#define ENVD_DATA_MAX (64 * BH_KIB)
#define ENVD_REPLY_MAX (256 * BH_KIB)
#define ENVD_REQUEST_MAX (3 * BH_MIB)

/* Sends bytes with no frame around them. */
int envd_send_bytes(int fd, const void *data, size_t size, int64_t deadline_ms);

int envd_send(int fd, const void *message, int64_t deadline_ms);

/*
 * Reads one frame, and nothing beyond it. out is the address of a pointer, for bh_message_free.
 * Returns -EPIPE if the peer has hung up, and -EPROTO for a frame that is malformed or too large.
 */
int envd_receive(int fd, const ProtobufCMessageDescriptor *type, size_t size_max, void *out,
		 int64_t deadline_ms);
