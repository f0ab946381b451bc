#include "protocol/envd_frame.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"

int envd_send_bytes(int fd, const void *data, size_t size, int64_t deadline_ms)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent =
			bh_send(fd, (const uint8_t *)data + done, size - done, NULL, MSG_DONTWAIT);

		if (sent >= 0)
			done += sent;
		else if (sent != -EAGAIN)
			return -EPIPE;
		else if (bh_wait_fd(fd, POLLOUT, bh_left_ms(deadline_ms)) < 0)
			return -ETIMEDOUT;
	}
	return 0;
}

int envd_send(int fd, const void *message, int64_t deadline_ms)
{
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };

	bh_buf_add_le32(&frame, protobuf_c_message_get_packed_size(message));
	bh_message_pack(message, &frame);
	return envd_send_bytes(fd, frame.data, frame.size, deadline_ms);
}

static int receive_bytes(int fd, void *out, size_t size, int64_t deadline_ms)
{
	for (size_t done = 0; done < size;) {
		ssize_t got =
			bh_receive(fd, (uint8_t *)out + done, size - done, NULL, MSG_DONTWAIT);

		if (got > 0)
			done += got;
		else if (got != -EAGAIN)
			return -EPIPE;
		else if (bh_wait_fd(fd, POLLIN, bh_left_ms(deadline_ms)) < 0)
			return -ETIMEDOUT;
	}
	return 0;
}

int envd_receive(int fd, const ProtobufCMessageDescriptor *type, size_t size_max, void *out,
		 int64_t deadline_ms)
{
	bh_auto(bh_buf_free) struct bh_buf body = { 0 };
	uint32_t size = 0;
	int result = receive_bytes(fd, &size, sizeof(size), deadline_ms);
	void *message;

	size = le32toh(size);
	if (result < 0 || size > size_max)
		return result ?: -EPROTO;
	result = receive_bytes(fd, bh_buf_reserve(&body, size), size, deadline_ms);
	if (result < 0)
		return result;
	message = protobuf_c_message_unpack(type, NULL, size, body.data);
	if (!message)
		return -EPROTO;
	*(void **)out = message;
	return 0;
}
