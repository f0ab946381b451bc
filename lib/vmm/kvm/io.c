#include "vmm/kvm/io.h"

int io_control(int fd, unsigned long request, const char *name, uintptr_t argument,
	       struct bh_err *err)
{
	int result = (int)TEMP_FAILURE_RETRY(ioctl(fd, request, argument));

	return result < 0 ? bh_fail(err, errno, "%s", name) : result;
}

int io_read_at(int fd, void *out, size_t size, uint64_t offset, struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, (uint8_t *)out + done, size - done, (off_t)(offset + done)));

		if (count < 0)
			return bh_fail(err, errno, "read");
		if (count == 0)
			return bh_refuse(err, ENODATA, "the file is truncated");
		done += count;
	}
	return 0;
}

int io_write_at(int fd, const void *data, size_t size, uint64_t offset, struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(pwrite(fd, (const uint8_t *)data + done,
							  size - done, (off_t)(offset + done)));

		if (count < 0)
			return bh_fail(err, errno, "write");
		done += count;
	}
	return 0;
}
