#include "vmm/deferred_close.h"

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Registers the descriptor with an io_uring. A ring lets go of its registered files on a worker of
 * the kernel's. This one never runs a request: it has no polling thread, and the jail allows no
 * io_uring call.
 */
void defer_close(int fd)
{
	struct io_uring_params params = { .flags = IORING_SETUP_R_DISABLED };
	int ring_fd = fd < 0 ? -1 : (int)syscall(SYS_io_uring_setup, 1, &params);

	if (ring_fd >= 0 &&
	    syscall(SYS_io_uring_register, ring_fd, IORING_REGISTER_FILES, &fd, 1) < 0)
		close(ring_fd);
}
