/* Saves and restores what KVM holds: the vCPUs, their clock and the interrupt controllers. */
#include "vmm/kvm/x86/platform.h"

#include "base/alloc.h"
#include "base/message.h"

#define TSC_TOLERANCE_PPM 250
#define LEAF_WORDS 7

struct part {
	const char *name;
	unsigned long get, set;
};

#define PART(name)                                    \
	{                                             \
#name, KVM_GET_##name, KVM_SET_##name \
	}

/*
 * The order matters. Reading MP_STATE takes in a pending INIT, which changes the rest. Writing REGS
 * clears pending exceptions, the APIC's base is in SREGS, and the deadline MSR needs the APIC.
 */
static const struct part before_msrs[] = {
	PART(MP_STATE), PART(REGS),	 PART(SREGS), PART(XSAVE),
	PART(XCRS),	PART(DEBUGREGS), PART(LAPIC),
};
static const struct part after_msrs = PART(VCPU_EVENTS), irqchip = PART(IRQCHIP);

union any_part {
	struct kvm_xsave xsave; /* the largest */
	struct kvm_irqchip chip;
};

/* Adds to an array that has room. value says which part is wanted, where there are several. */
static int save_part(int fd, const struct part *part, union any_part value,
		     Machine__KvmPart **parts, size_t *count, struct bh_err *err)
{
	Machine__KvmPart saved = MACHINE__KVM_PART__INIT;

	if (ioctl(fd, part->get, &value) < 0)
		return bh_fail(err, errno, "KVM_GET_%s", part->name);
	saved.name = (char *)part->name;
	saved.value = (ProtobufCBinaryData){ _IOC_SIZE(part->get), (uint8_t *)&value };
	parts[(*count)++] = bh_message_copy(&saved);
	return 0;
}

static int restore_part(int fd, const struct part *part, const Machine__KvmPart *saved,
			struct bh_err *err)
{
	union any_part value;

	if (!saved || saved->value.len != _IOC_SIZE(part->get))
		return bh_refuse(err, EBADMSG, "its %s is missing or damaged", part->name);
	memcpy(&value, saved->value.data, saved->value.len);
	return ioctl(fd, part->set, &value) < 0 ? bh_fail(err, errno, "KVM_SET_%s", part->name) : 0;
}

static int save_vcpu_part(int fd, const struct part *part, Machine__X86Vcpu *out,
			  struct bh_err *err)
{
	return save_part(fd, part, (union any_part){ 0 }, out->parts, &out->n_parts, err);
}

static int restore_vcpu_part(int fd, const struct part *part, const Machine__X86Vcpu *saved,
			     struct bh_err *err)
{
	const Machine__KvmPart *found = NULL;

	for (size_t i = 0; i < saved->n_parts; i++)
		if (bh_streq(saved->parts[i]->name, part->name))
			found = saved->parts[i];
	return restore_part(fd, part, found, err);
}

/*
 * Gives every vCPU the same TSC, which KVM takes as a request to keep them in step. A deadline that
 * has just passed reads as 0 with its interrupt still undelivered, so let it pass again.
 */
static void settle_times(struct msr_values *msrs, uint64_t tsc)
{
	for (struct kvm_msr_entry *msr = msrs->entries; msr < msrs->entries + msrs->count; msr++)
		if (msr->index == MSR_TSC || (msr->index == MSR_TSC_DEADLINE && msr->data == 0))
			msr->data = tsc;
}

static int save_vcpu(const struct arch *arch, int fd, uint64_t tsc, Machine__X86Vcpu *out,
		     struct bh_err *err)
{
	struct msr_values msrs;

	out->parts = bh_alloc(bh_countof(before_msrs) + 1, sizeof(*out->parts));
	for (size_t i = 0; i < bh_countof(before_msrs); i++)
		if (save_vcpu_part(fd, &before_msrs[i], out, err) < 0)
			return bh_err_result(err);
	if (msr_read_all(fd, &arch->msrs, &msrs, err) < 0)
		return bh_err_result(err);
	settle_times(&msrs, tsc);
	out->n_msr_indexes = out->n_msr_values = msrs.count;
	out->msr_indexes = bh_alloc(MSRS_MAX, sizeof(*out->msr_indexes));
	out->msr_values = bh_alloc(MSRS_MAX, sizeof(*out->msr_values));
	for (uint32_t i = 0; i < msrs.count; i++) {
		out->msr_indexes[i] = msrs.entries[i].index;
		out->msr_values[i] = msrs.entries[i].data;
	}
	return save_vcpu_part(fd, &after_msrs, out, err);
}

static int restore_vcpu(const struct vcpu *vcpu, uint64_t tsc_khz, const Machine__X86Vcpu *saved,
			struct bh_err *err)
{
	struct msr_values msrs = { 0 };
	int fd = vcpu->fd;

	for (size_t i = 0; i < bh_countof(before_msrs); i++)
		if (restore_vcpu_part(fd, &before_msrs[i], saved, err) < 0)
			return bh_err_result(err);
	if (saved->n_msr_indexes > MSRS_MAX || saved->n_msr_values != saved->n_msr_indexes)
		return bh_refuse(err, EBADMSG, "its MSRs are damaged");
	for (; msrs.count < saved->n_msr_indexes; msrs.count++)
		msrs.entries[msrs.count] =
			(struct kvm_msr_entry){ saved->msr_indexes[msrs.count], 0,
						saved->msr_values[msrs.count] };
	if ((vcpu->index == 0 && msr_force_tsc(&msrs, tsc_khz, err) < 0) ||
	    msr_write_all(fd, &msrs, err) < 0)
		return bh_err_result(err);
	return restore_vcpu_part(fd, &after_msrs, saved, err);
}

/*
 * Sets the saved rate unless the host's is close to it. Each boot of the host measures its TSC a
 * little differently.
 */
static int restore_tsc_rate(int fd, uint64_t saved_khz, struct bh_err *err)
{
	int khz = kvm_call(fd, KVM_GET_TSC_KHZ, 0, err);

	if (khz < 0)
		return khz;
	if ((uint64_t)llabs(khz - (long long)(uint32_t)saved_khz) <=
	    saved_khz * TSC_TOLERANCE_PPM / 1000000)
		return 0;
	return kvm_call(fd, KVM_SET_TSC_KHZ, saved_khz, err);
}

static void save_cpuid(const struct cpuid *cpuid, Machine__X86 *out)
{
	out->n_cpuid = (size_t)cpuid->count * LEAF_WORDS;
	out->cpuid = bh_alloc(out->n_cpuid, sizeof(*out->cpuid));
	for (size_t i = 0; i < cpuid->count; i++)
		memcpy(&out->cpuid[i * LEAF_WORDS], &cpuid->leaves[i],
		       LEAF_WORDS * sizeof(uint32_t));
}

int arch_adopt_processor(struct machine *machine, const Machine__Kvm *saved, struct bh_err *err)
{
	struct arch *arch = machine->arch;
	struct cpuid_model host = cpuid_model(&arch->cpuid), guest;
	const Machine__X86 *x86 = saved->x86;
	struct bh_err ignored;

	if (!x86 || x86->n_cpuid > (size_t)CPUID_LEAVES_MAX * LEAF_WORDS)
		return bh_refuse(err, EBADMSG, "it does not describe an x86 CPU");
	arch->cpuid = (struct cpuid){ x86->n_cpuid / LEAF_WORDS };
	for (size_t i = 0; i < arch->cpuid.count; i++)
		memcpy(&arch->cpuid.leaves[i], &x86->cpuid[i * LEAF_WORDS],
		       LEAF_WORDS * sizeof(uint32_t));
	guest = cpuid_model(&arch->cpuid);
	if (!cpuid_model_covers(&host, &guest))
		return bh_refuse(
			err, ENOTSUP,
			"its guest relies on features that this host's CPU does not offer");
	/* From Linux 5.19 on, a machine that has no vCPU yet takes this for all that it will get.
	 */
	if (machine->vcpu_count == 0)
		restore_tsc_rate(machine->vm_fd, x86->tsc_khz, &ignored);
	return 0;
}

int arch_save(struct machine *machine, Machine__Kvm *out, struct bh_err *err)
{
	Machine__X86 *x86 = out->x86 = bh_message_new(&machine__x86__descriptor);
	int tsc_khz = kvm_call(machine->vcpus[0].fd, KVM_GET_TSC_KHZ, 0, err);
	struct kvm_clock_data clock = { 0 };
	uint64_t tsc = 0;

	if (tsc_khz < 0 || msr_read(machine->vcpus[0].fd, MSR_TSC, &tsc, err) < 0 ||
	    kvm_call(machine->vm_fd, KVM_GET_CLOCK, &clock, err) < 0)
		return bh_err_result(err);
	x86->tsc_khz = tsc_khz;
	x86->clock_ns = clock.clock;
	save_cpuid(&machine->arch->cpuid, x86);
	x86->interrupt_controllers = bh_alloc(KVM_NR_IRQCHIPS, sizeof(void *));
	for (unsigned i = 0; i < KVM_NR_IRQCHIPS; i++)
		if (save_part(machine->vm_fd, &irqchip, (union any_part){ .chip.chip_id = i },
			      x86->interrupt_controllers, &x86->n_interrupt_controllers, err) < 0)
			return bh_err_result(err);
	x86->vcpus = bh_alloc(machine->vcpu_count, sizeof(*x86->vcpus));
	for (unsigned i = 0; i < machine->vcpu_count; i++) {
		x86->vcpus[x86->n_vcpus++] = bh_message_new(&machine__x86_vcpu__descriptor);
		if (save_vcpu(machine->arch, machine->vcpus[i].fd, tsc, x86->vcpus[i], err) < 0)
			return bh_wrap(err, "vCPU %u", i);
	}
	return 0;
}

int arch_restore(struct machine *machine, const Machine__Kvm *saved, struct bh_err *err)
{
	const Machine__X86 *x86 = saved->x86;

	if (!x86 || x86->n_vcpus != machine->vcpu_count ||
	    x86->n_interrupt_controllers != KVM_NR_IRQCHIPS)
		return bh_refuse(err, EBADMSG, "it is of a machine with other parts");
	for (unsigned i = 0; i < x86->n_vcpus; i++)
		if (restore_tsc_rate(machine->vcpus[i].fd, x86->tsc_khz, err) < 0 ||
		    restore_vcpu(&machine->vcpus[i], x86->tsc_khz, x86->vcpus[i], err) < 0)
			return bh_wrap(err, "vCPU %u", i);
	for (unsigned i = 0; i < KVM_NR_IRQCHIPS; i++)
		if (restore_part(machine->vm_fd, &irqchip, x86->interrupt_controllers[i], err) < 0)
			return bh_err_result(err);
	/* Time goes on from where it stopped, so the guest sees no jump. The agent sets the date.
	 */
	return kvm_call(machine->vm_fd, KVM_SET_CLOCK,
			&(struct kvm_clock_data){ .clock = x86->clock_ns }, err);
}
