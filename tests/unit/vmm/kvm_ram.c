#include <sys/resource.h>

#include "unit.h"
#include "virtio/mem.h"
#include "vmm/kvm/io.h"
#include "vmm/kvm/ram.h"

#define SECTION VIRTIO_MEM_SECTION_BYTES

/* KVM is not needed here, so every request to it succeeds. */
int ioctl(int fd, unsigned long request, ...)
{
	return 0;
}

/* The kernel cannot write what is not writable, and says so without a signal. */
static bool is_writable(uint8_t *byte)
{
	return getrlimit(RLIMIT_NOFILE, (struct rlimit *)byte) == 0;
}

static void spare_memory_is_out_of_reach_until_it_is_exposed(void **unused)
{
	struct bh_err err;
	struct ram ram;

	assert_int_equal(ram_init(&ram, -1, 64 * BH_MIB, 4 * SECTION, UINT64_C(1) << 40, &err), 0);
	for (uint64_t exposed = 0; exposed < 3 * SECTION; exposed += SECTION) {
		assert_false(is_writable(ram.spare.host + exposed));
		assert_null(guest_mem_at(&ram.mem, ram.spare.gpa + exposed, 1));
		assert_int_equal(ram_expose_spare(&ram, exposed + 1, &err), 0);
		assert_true(is_writable(ram.spare.host + exposed));
		assert_ptr_equal(guest_mem_at(&ram.mem, ram.spare.gpa, exposed + SECTION),
				 ram.spare.host);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spare_memory_is_out_of_reach_until_it_is_exposed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
