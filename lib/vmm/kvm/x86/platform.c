/* The chipset: KVM's interrupt controllers and a few I/O ports. No PIT, CMOS or PCI. */
#include "vmm/kvm/x86/platform.h"

#include "base/alloc.h"
#include "vmm/kvm/x86/acpi.h"

#define VCPUS_MAX 254 /* more would need x2APIC ids, and interrupt remapping to reach them */
#define LEAF_SIZES 0x80000008
#define WARM_REBOOT 0x1234
#define SPARE_ALIGNMENT (2 * BH_GIB) /* Linux's largest memory block */

int arch_init(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;
	struct kvm_enable_cap no_counters = { KVM_CAP_PMU_CAPABILITY,
					      .args = { KVM_PMU_CAP_DISABLE } };
	struct arch *arch = machine->arch = bh_new(struct arch);

	if (config->vcpus == 0 || config->vcpus_max > VCPUS_MAX)
		return bh_refuse(err, EINVAL, "a guest has from 1 to %d vCPUs", VCPUS_MAX);
	/* Before Linux 5.18 this fails, and only CPUID hides the performance counters. */
	ioctl(machine->vm_fd, KVM_ENABLE_CAP, &no_counters);
	arch->cpuid.count = CPUID_LEAVES_MAX;
	if (kvm_call(config->kvm_fd, KVM_GET_SUPPORTED_CPUID, &arch->cpuid, err) < 0)
		return bh_err_result(err);
	cpuid_shape(&arch->cpuid, config->vcpus_max);
	if (config->snapshots.source &&
	    arch_adopt_processor(machine, config->snapshots.source->kvm, err) < 0)
		return bh_err_result(err);
	if (!config->savable && !config->for_template)
		return 0;
	return msr_list_saved(config->kvm_fd, &arch->msrs, err);
}

int arch_create_chipset(struct machine *machine, struct bh_err *err)
{
	if (kvm_call(machine->vm_fd, KVM_SET_TSS_ADDR, LAYOUT_TSS_GPA, err) < 0)
		return bh_err_result(err);
	return kvm_call(machine->vm_fd, KVM_CREATE_IRQCHIP, 0, err);
}

int arch_init_vcpu(struct machine *machine, struct vcpu *vcpu, struct bh_err *err)
{
	cpuid_identify(&machine->arch->cpuid, vcpu->index);
	return kvm_call(vcpu->fd, KVM_SET_CPUID2, &machine->arch->cpuid, err);
}

uint64_t arch_address_limit(const struct machine *machine)
{
	uint32_t sizes = cpuid_leaf(&machine->arch->cpuid, LEAF_SIZES, 0).eax;
	unsigned bits = (sizes >> 16 & 0xff) ?: (sizes & 0xff) ?: 36;

	return UINT64_C(1) << bh_min(bits, 46);
}

/* The line stays high. If it fell afterwards, another thread's rise in between would be lost. */
void arch_interrupt(struct machine *machine, unsigned line)
{
	for (uint32_t level = 0; level <= 1; level++)
		ioctl(machine->vm_fd, KVM_IRQ_LINE,
		      &(struct kvm_irq_level){ .irq = line, .level = level });
}

/*
 * Tells a panic from a reboot. With reboot=panic_warm, Linux asks for a warm reboot only after a
 * panic.
 */
static const char *reason_for_reset(const struct machine *machine)
{
	uint16_t flag;

	memcpy(&flag, machine->ram.base + LAYOUT_REBOOT_FLAG_GPA, sizeof(flag));
	return flag == WARM_REBOOT ? "the guest's kernel panicked" : "the guest rebooted";
}

static int write_port(struct machine *machine, unsigned port, uint8_t value, struct bh_err *err)
{
	if (port - LAYOUT_SERIAL_PORT < SERIAL_PORT_COUNT)
		serial_write(&machine->serial, port - LAYOUT_SERIAL_PORT, value);
	if (port == LAYOUT_SLEEP_PORT && value == ACPI_POWER_OFF)
		return bh_refuse(err, ESHUTDOWN, "the guest powered off");
	if (port == LAYOUT_RESET_PORT)
		return bh_refuse(err, ESHUTDOWN, "%s", reason_for_reset(machine));
	return 0;
}

static uint8_t read_port(struct machine *machine, unsigned port)
{
	if (port - LAYOUT_SERIAL_PORT < SERIAL_PORT_COUNT)
		return serial_read(&machine->serial, port - LAYOUT_SERIAL_PORT);
	return 0xff;
}

static int serve_ports(struct machine *machine, struct kvm_run *exit, struct bh_err *err)
{
	uint8_t *data = (uint8_t *)exit + exit->io.data_offset;

	for (size_t i = 0; i < (size_t)exit->io.count * exit->io.size; i++) {
		unsigned port = exit->io.port + i % exit->io.size;

		if (exit->io.direction == KVM_EXIT_IO_IN)
			data[i] = read_port(machine, port);
		else if (write_port(machine, port, data[i], err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

int arch_serve_exit(struct machine *machine, struct vcpu *vcpu, struct bh_err *err)
{
	if (vcpu->run->exit_reason == KVM_EXIT_IO)
		return serve_ports(machine, vcpu->run, err);
	if (vcpu->run->exit_reason == KVM_EXIT_SHUTDOWN)
		return bh_refuse(err, EIO, "the guest crashed: triple fault on vCPU %u",
				 vcpu->index);
	return bh_refuse(err, EIO, "KVM stopped vCPU %u: exit reason %u", vcpu->index,
			 vcpu->run->exit_reason);
}

uint64_t arch_place_ram(uint64_t size, struct guest_mem_region regions[static 2])
{
	uint64_t low = bh_min(size, LAYOUT_GAP_GPA), high = size - low;

	regions[0] = (struct guest_mem_region){ 0, low };
	regions[1] = (struct guest_mem_region){ LAYOUT_GAP_END, high };
	return bh_round_up(LAYOUT_GAP_END + high, SPARE_ALIGNMENT);
}
