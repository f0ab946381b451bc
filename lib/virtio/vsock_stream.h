/*
 * One vsock connection: its state, its credit and its host socket. It knows no queue. The device
 * gives it the guest's packets, and asks it for packets when the guest has room for them.
 */
#pragma once

#include <linux/virtio_vsock.h>

#include "base/buffer.h"
#include "base/iov.h"
#include "base/loop.h"

/* A header in the host's byte order, without the fields that never vary. */
struct vsock_packet {
	struct vsock_ports {
		uint32_t host;
		uint32_t guest;
	} ports;
	uint16_t op;
	uint32_t size;
	uint32_t flags;
	uint32_t buf_alloc;
	uint32_t fwd_cnt;
};

enum vsock_state {
	VSOCK_DIALING,	 /* we owe a request */
	VSOCK_RINGING,	 /* the guest owes an answer */
	VSOCK_REDIALING, /* it refused, and the timer runs */
	VSOCK_ANSWERING, /* we owe a response */
	VSOCK_OPEN,
	VSOCK_RESETTING, /* we owe a reset */
	VSOCK_CLOSED,	 /* the guest knows it no more, but the backlog may still drain */
};

struct vsock_stream {
	struct vsock_ports ports;
	enum vsock_state state;
	bool retry;
	uint32_t window; /* the most that the guest may make us hold */
	struct bh_loop *loop;
	/* It may now have a packet to send, or be finished. May free the stream. */
	void (*changed)(struct vsock_stream *stream);

	struct bh_watch socket;
	struct bh_timer redial;
	bool readable;
	bool hung_up;

	/* From the guest. The counters wrap. */
	struct bh_buf backlog;
	uint32_t forwarded;
	uint32_t forwarded_told;
	bool credit_asked;

	/* To the guest. */
	uint32_t sent;
	uint32_t guest_window;
	uint32_t guest_forwarded;

	/* VIRTIO_VSOCK_SHUTDOWN_* */
	uint32_t guest_shutdown;
	uint32_t host_shutdown;
	uint32_t host_shutdown_told;
};

/*
 * Opens a stream. Set the first group of fields and socket.fd first. Close it even after a failure.
 */
int vsock_stream_open(struct vsock_stream *stream, struct bh_err *err);
void vsock_stream_close(struct vsock_stream *stream);

/* Takes a packet from the guest. The payload holds exactly packet->size bytes. */
void vsock_stream_receive(struct vsock_stream *stream, const struct vsock_packet *packet,
			  struct iov_span *payload);

/* Makes the next packet for the guest, if there is one, with its payload in room. */
bool vsock_stream_produce(struct vsock_stream *stream, struct vsock_packet *packet,
			  struct iov_span *room);

/* Ends a stream without telling the guest, which has forgotten every connection. */
void vsock_stream_forget(struct vsock_stream *stream);

bool vsock_stream_finished(const struct vsock_stream *stream);
