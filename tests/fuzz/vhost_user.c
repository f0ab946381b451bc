/* The input is a script of messages from QEMU, each with one of a few descriptors or none. */
#include "base/log.h"
#include "fuzz.h"
#include "unit/virtio/front_end.h"

#define STEPS_MAX 64

static void step(struct front_end *front, struct bh_reader *in)
{
	const int fds[] = { -1, front->ram_fd, front->kick_fds[0], front->kick_fds[1] };
	uint8_t choice = bh_read_u8(in), request = bh_read_u8(in), payload[UINT8_MAX] = { 0 };
	int fd = fds[choice % bh_countof(fds)];
	size_t size = bh_read_u8(in);

	bh_read(in, payload, bh_min(size, in->left));
	if (choice >= 0xf0)
		front_end_start(front);
	else if (choice >= 0xe0)
		front_end_write(front, payload, size, fd);
	else
		front_end_send(front, request, payload, size, fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bh_reader in = { data, size };
	struct front_end front;

	bh_log_config.fd = -1;
	front_end_open(&front);
	for (int i = 0; i < STEPS_MAX && in.left > 0; i++)
		step(&front, &in);
	front_end_close(&front);
	return 0;
}
