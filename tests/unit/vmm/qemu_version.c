#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "unit.h"
#include "vmm/qemu/version.h"

static unsigned version_in(const char *text, size_t size)
{
	bh_auto(bh_closep) int fd = memfd_create("qemu", MFD_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);

	assert_int_equal(bh_write_all(fd, text, size), 0);
	return qemu_major_version(path);
}

#define VERSION_IN(text) version_in(text, sizeof(text) - 1)

static void the_version_is_that_of_the_banner(void **unused)
{
	assert_int_equal(VERSION_IN("\177ELF\0QEMU emulator version 7.2.22 (Debian)\n"), 7);
	assert_int_equal(VERSION_IN("\0\0QEMU emulator version 10"), 10);
}

static void a_file_without_one_has_none(void **unused)
{
	assert_int_equal(VERSION_IN("QEMU emulator version %s"), 0);
	assert_int_equal(VERSION_IN("QEMU emulator"), 0);
	assert_int_equal(VERSION_IN(""), 0);
	assert_int_equal(qemu_major_version("/nonexistent"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_version_is_that_of_the_banner),
		cmocka_unit_test(a_file_without_one_has_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
