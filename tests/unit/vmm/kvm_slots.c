#include <stdarg.h>

#include "unit.h"
#include "virtio/net.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/slots.h"

static struct kvm_userspace_memory_region last_memslot;
static struct kvm_ioeventfd last_ioeventfd;

/* Stands in for KVM. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request == KVM_SET_USER_MEMORY_REGION)
		memcpy(&last_memslot, argument, sizeof(last_memslot));
	if (request == KVM_IOEVENTFD)
		memcpy(&last_ioeventfd, argument, sizeof(last_ioeventfd));
	return 0;
}

static void a_running_nic_traps_a_reset_but_not_an_acknowledgement(void **unused)
{
	static struct machine machine;
	const uint64_t registers = LAYOUT_SLOT_GPA(SLOT_FIRST_NIC);
	bh_auto(bh_loop_freep) struct bh_loop *loop = NULL;
	bh_auto(virtio_device_freep) struct virtio_device *nic = NULL;
	struct bh_err err;

	assert_int_equal(bh_loop_new(&loop, &err), 0);
	assert_int_equal(slots_init(&machine, true, &err), 0);
	assert_int_equal(last_memslot.flags, 0);
	assert_int_equal(virtio_net_new(loop, 0, &nic, &err), 0);
	assert_int_equal(slots_fill(&machine, SLOT_FIRST_NIC, nic, &err), 0);
	assert_int_equal(last_ioeventfd.addr, registers + VIRTIO_MMIO_INTERRUPT_ACK);

	nic->active = true;
	slots_refresh(&machine);
	nic->active = false;
	assert_int_equal(last_memslot.guest_phys_addr, registers + VIRTIO_MMIO_INTERRUPT_STATUS);
	assert_int_equal(last_memslot.flags, KVM_MEM_READONLY);
	virtio_mmio_detach(&machine.slots[SLOT_FIRST_NIC]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_running_nic_traps_a_reset_but_not_an_acknowledgement),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
