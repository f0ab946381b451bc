#include "protocol/gate_channel.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/file.h"

#define STEP_SIZE_MAX (64 * BH_MIB)

int gate_send_step(int fd, const void *message, struct bh_err *err)
{
	bh_auto(bh_closep) int file_fd = memfd_create("gate", MFD_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	ssize_t result;

	bh_message_pack(message, &packed);
	result = file_fd < 0 ? -errno : bh_write_all(file_fd, packed.data, packed.size);
	if (result == 0)
		result = bh_send(fd, "", 1, &(struct bh_fds){ 1, { file_fd } }, MSG_DONTWAIT);
	return result < 0 ? bh_fail(err, (int)-result, "send its configuration") : 0;
}

void *gate_receive_step(int fd, const ProtobufCMessageDescriptor *type)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	struct bh_err err;

	if (bh_receive(fd, &(char){ 0 }, 1, &fds, 0) != 1 || fds.count != 1 ||
	    lseek(fds.fd[0], 0, SEEK_SET) < 0 ||
	    bh_read_fd(fds.fd[0], STEP_SIZE_MAX, &packed, &err) < 0)
		return NULL;
	return protobuf_c_message_unpack(type, NULL, packed.size, packed.data);
}

/* A message starts with a spare byte, since an empty one would read as the end of the stream. */
void gate_send(int fd, const void *message)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };

	bh_buf_append(&packed, "", 1);
	bh_message_pack(message, &packed);
	bh_send(fd, packed.data, packed.size, NULL, 0);
}

void *gate_receive(int fd, const ProtobufCMessageDescriptor *type)
{
	uint8_t packed[GATE_MESSAGE_SIZE_MAX];
	ssize_t size = bh_receive(fd, packed, sizeof(packed), NULL, MSG_DONTWAIT | MSG_TRUNC);

	if (size < 1 || size > (ssize_t)sizeof(packed))
		return NULL;
	return protobuf_c_message_unpack(type, NULL, size - 1, packed + 1);
}
