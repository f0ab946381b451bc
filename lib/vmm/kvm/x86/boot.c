/* Boots Linux by the PVH protocol (Xen's docs/misc/pvh.pandoc), which needs no firmware. */
#include <sys/stat.h>

#include "base/file_io.h"
#include "vmm/kvm/x86/acpi.h"
#include "vmm/kvm/x86/platform.h"
#include "vmm/kvm/x86/vmlinux.h"

#define START_INFO_MAGIC 0x336ec578
#define COMMAND_LINE_SIZE 2048

#define CR0_PROTECTED 0x1
#define FLAGS_RESERVED 0x2
#define MISC_FAST_STRINGS 0x1
#define MTRR_ENABLED_WRITE_BACK 0x806

enum range_type {
	RANGE_RAM = 1,
	RANGE_RESERVED = 2
};

struct range {
	uint64_t gpa, size;
	uint32_t type, reserved;
};

/* hvm_start_info, followed by what it points at. */
struct start_info {
	uint32_t magic, version, flags, module_count;
	uint64_t modules_gpa, command_line_gpa, acpi_gpa, ranges_gpa;
	uint32_t range_count, reserved;

	struct {
		uint64_t gpa, size, command_line_gpa, reserved;
	} initramfs;
	struct range ranges[4];
	char command_line[COMMAND_LINE_SIZE];
};

#define START_INFO_GPA(member) (LAYOUT_START_INFO_GPA + offsetof(struct start_info, member))

static uint64_t low_ram_size(const struct ram *ram)
{
	return bh_min(ram->size, LAYOUT_GAP_GPA);
}

static void describe_ram(const struct ram *ram, struct start_info *info)
{
	uint64_t low = low_ram_size(ram);
	struct range *next = info->ranges;

	*next++ = (struct range){ 0, LAYOUT_LOW_RAM_END, RANGE_RAM };
	*next++ = (struct range){ LAYOUT_ACPI_GPA, BH_MIB - LAYOUT_ACPI_GPA, RANGE_RESERVED };
	*next++ = (struct range){ BH_MIB, low - BH_MIB, RANGE_RAM };
	if (ram->size > low)
		*next++ = (struct range){ LAYOUT_GAP_END, ram->size - low, RANGE_RAM };
	info->range_count = next - info->ranges;
}

static int load_initramfs(struct machine *machine, const struct vmlinux *kernel,
			  struct start_info *info, struct bh_err *err)
{
	uint64_t gpa = bh_round_up(kernel->end_gpa, 2 * BH_MIB);
	int fd = machine->config->initramfs_fd;
	struct stat file;

	if (fstat(fd, &file) < 0)
		return bh_fail(err, errno, "stat");
	if (gpa + file.st_size > low_ram_size(&machine->ram))
		return bh_refuse(err, ENOMEM, "it does not fit the guest's memory");
	info->initramfs.gpa = gpa;
	info->initramfs.size = file.st_size;
	return bh_read_at(fd, machine->ram.base + gpa, file.st_size, 0, err);
}

/*
 * Has KVM deliver interrupts to a new vCPU, the one that starts it included. KVM routes them by a
 * map that it last built before the vCPU existed, and builds that again when an APIC is written.
 */
static int announce_apic(int vcpu_fd, struct bh_err *err)
{
	struct kvm_lapic_state apic;

	if (kvm_call(vcpu_fd, KVM_GET_LAPIC, &apic, err) < 0)
		return bh_err_result(err);
	return kvm_call(vcpu_fd, KVM_SET_LAPIC, &apic, err);
}

/* Sets the MSRs that firmware would. Without the MTRRs, Linux also gives up on the PAT. */
static int set_up_msrs(int vcpu_fd, struct bh_err *err)
{
	uint64_t misc = 0;

	if (msr_read(vcpu_fd, MSR_MISC_ENABLE, &misc, err) < 0 ||
	    msr_write(vcpu_fd, MSR_MISC_ENABLE, misc | MISC_FAST_STRINGS, err) < 0)
		return bh_err_result(err);
	return msr_write(vcpu_fd, MSR_MTRR_DEFAULT_TYPE, MTRR_ENABLED_WRITE_BACK, err);
}

int arch_prepare_vcpu(struct vcpu *vcpu, struct bh_err *err)
{
	return set_up_msrs(vcpu->fd, err) ?: announce_apic(vcpu->fd, err);
}

static struct kvm_segment flat_segment(uint16_t selector, uint8_t type)
{
	return (struct kvm_segment){ .limit = UINT32_MAX,
				     .selector = selector,
				     .type = type,
				     .present = 1,
				     .db = 1,
				     .s = 1,
				     .g = 1 };
}

/*
 * Puts the vCPU in 32-bit protected mode without paging. The kernel loads a GDT of its own before
 * it needs one.
 */
static int set_up_entry(int vcpu_fd, uint64_t entry_gpa, struct bh_err *err)
{
	const uint8_t code = 0xb, data = 0x3, busy_task = 0xb;
	struct kvm_regs regs = { .rip = entry_gpa,
				 .rbx = LAYOUT_START_INFO_GPA,
				 .rflags = FLAGS_RESERVED };
	struct kvm_sregs sregs;

	if (kvm_call(vcpu_fd, KVM_GET_SREGS, &sregs, err) < 0)
		return bh_err_result(err);
	sregs.cr0 = CR0_PROTECTED;
	sregs.cs = flat_segment(0x08, code);
	sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = flat_segment(0x10, data);
	sregs.tr = (struct kvm_segment){
		.limit = 0x67, .selector = 0x18, .type = busy_task, .present = 1
	};
	if (kvm_call(vcpu_fd, KVM_SET_SREGS, &sregs, err) < 0)
		return bh_err_result(err);
	return kvm_call(vcpu_fd, KVM_SET_REGS, &regs, err);
}

static void describe_machine(struct machine *machine, struct start_info *info)
{
	bh_auto(bh_buf_free) struct bh_buf tables = { 0 };
	struct acpi_machine description = {
		.vcpus = machine->config->vcpus_max,
		.slots = SLOT_COUNT,
		.hidden_slot = machine->slots[SLOT_BALLOON].device ? -1 : SLOT_BALLOON,
	};

	acpi_build(&description, &tables);
	memcpy(machine->ram.base + LAYOUT_ACPI_GPA, tables.data, tables.size);
	describe_ram(&machine->ram, info);
	memcpy(machine->ram.base + LAYOUT_START_INFO_GPA, info, sizeof(*info));
}

int arch_boot(struct machine *machine, const char *command_line, struct bh_err *err)
{
	struct vmlinux kernel;
	struct start_info info = {
		.magic = START_INFO_MAGIC,
		.version = 1,
		.module_count = 1,
		.modules_gpa = START_INFO_GPA(initramfs),
		.command_line_gpa = START_INFO_GPA(command_line),
		.acpi_gpa = LAYOUT_ACPI_GPA,
		.ranges_gpa = START_INFO_GPA(ranges),
	};

	if (!memccpy(info.command_line, command_line, '\0', sizeof(info.command_line)))
		return bh_refuse(err, E2BIG, "the kernel's command line is too long");
	if (vmlinux_load(machine->config->kernel_fd, machine->ram.base, LAYOUT_KERNEL_MIN_GPA,
			 low_ram_size(&machine->ram), &kernel, err) < 0)
		return bh_wrap(err, "load the guest's kernel");
	if (load_initramfs(machine, &kernel, &info, err) < 0)
		return bh_wrap(err, "load the initramfs");
	describe_machine(machine, &info);
	for (unsigned i = 0; i < machine->config->vcpus; i++)
		if (set_up_msrs(machine->vcpus[i].fd, err) < 0)
			return bh_wrap(err, "set up vCPU %u", i);
	return set_up_entry(machine->vcpus[0].fd, kernel.entry_gpa, err);
}
