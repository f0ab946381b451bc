#include "vmm/kvm/io.h"

int io_control(int fd, unsigned long request, const char *name, uintptr_t argument,
	       struct bh_err *err)
{
	int result = (int)TEMP_FAILURE_RETRY(ioctl(fd, request, argument));

	return result < 0 ? bh_fail(err, errno, "%s", name) : result;
}
