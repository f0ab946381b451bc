/* Saves and restores what KVM holds: the vCPUs, their clock and the interrupt controllers. */
#include "vmm/kvm/x86/platform.h"

#define TSC_TOLERANCE_PPM 250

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
static const struct part after_msrs = PART(VCPU_EVENTS);

union any_part {
	struct kvm_xsave xsave; /* the largest */
	uint64_t alignment;
};

static int save_part(int fd, const struct part *part, struct bh_buf *out, struct bh_err *err)
{
	union any_part value = { 0 };

	if (ioctl(fd, part->get, &value) < 0)
		return bh_fail(err, errno, "KVM_GET_%s", part->name);
	bh_buf_append(out, &value, _IOC_SIZE(part->get));
	return 0;
}

static int restore_part(int fd, const struct part *part, struct bh_reader *in, struct bh_err *err)
{
	union any_part value;

	bh_read(in, &value, _IOC_SIZE(part->get));
	return ioctl(fd, part->set, &value) < 0 ? bh_fail(err, errno, "KVM_SET_%s", part->name) : 0;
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

static int save_vcpu(const struct arch *arch, int fd, uint64_t tsc, struct bh_buf *out,
		     struct bh_err *err)
{
	struct msr_values msrs;

	for (size_t i = 0; i < bh_countof(before_msrs); i++)
		if (save_part(fd, &before_msrs[i], out, err) < 0)
			return bh_err_result(err);
	if (msr_read_all(fd, &arch->msrs, &msrs, err) < 0)
		return bh_err_result(err);
	settle_times(&msrs, tsc);
	bh_buf_append(out, &msrs.count, sizeof(msrs.count));
	bh_buf_append(out, msrs.entries, msrs.count * sizeof(*msrs.entries));
	return save_part(fd, &after_msrs, out, err);
}

static int restore_vcpu(const struct vcpu *vcpu, uint64_t tsc_khz, struct bh_reader *in,
			struct bh_err *err)
{
	struct msr_values msrs = { 0 };
	int fd = vcpu->fd;

	for (size_t i = 0; i < bh_countof(before_msrs); i++)
		if (restore_part(fd, &before_msrs[i], in, err) < 0)
			return bh_err_result(err);
	msrs.count = bh_read_le32(in);
	if (msrs.count > MSRS_MAX)
		return bh_refuse(err, EBADMSG, "too many MSRs");
	bh_read(in, msrs.entries, msrs.count * sizeof(*msrs.entries));
	if ((vcpu->index == 0 && msr_force_tsc(&msrs, tsc_khz, err) < 0) ||
	    msr_write_all(fd, &msrs, err) < 0)
		return bh_err_result(err);
	return restore_part(fd, &after_msrs, in, err);
}

/* What comes before the vCPUs. */
struct shared_state {
	struct cpuid_model model;
	uint64_t tsc_khz;
	uint64_t clock_ns;
	struct kvm_irqchip chips[KVM_NR_IRQCHIPS];
};

int arch_save(struct machine *machine, struct bh_buf *out, struct bh_err *err)
{
	struct shared_state state = { .model = cpuid_model(&machine->arch->cpuid) };
	int tsc_khz = kvm_call(machine->vcpus[0].fd, KVM_GET_TSC_KHZ, 0, err);
	struct kvm_clock_data clock = { 0 };
	uint64_t tsc = 0;

	if (machine->arch->msrs.count == 0)
		return bh_refuse(err, EINVAL, "a clone cannot be a template");
	if (tsc_khz < 0 || msr_read(machine->vcpus[0].fd, MSR_TSC, &tsc, err) < 0 ||
	    kvm_call(machine->vm_fd, KVM_GET_CLOCK, &clock, err) < 0)
		return bh_err_result(err);
	state.tsc_khz = tsc_khz;
	state.clock_ns = clock.clock;
	for (unsigned i = 0; i < KVM_NR_IRQCHIPS; i++) {
		state.chips[i].chip_id = i;
		if (kvm_call(machine->vm_fd, KVM_GET_IRQCHIP, &state.chips[i], err) < 0)
			return bh_err_result(err);
	}
	bh_buf_append(out, &state, sizeof(state));
	for (unsigned i = 0; i < machine->config->vcpus; i++)
		if (save_vcpu(machine->arch, machine->vcpus[i].fd, tsc, out, err) < 0)
			return bh_wrap(err, "vCPU %u", i);
	return 0;
}

/*
 * Sets the saved rate unless the host's is close to it. Each boot of the host measures its TSC a
 * little differently.
 */
static int restore_tsc_rate(int vcpu_fd, uint64_t saved_khz, struct bh_err *err)
{
	int khz = kvm_call(vcpu_fd, KVM_GET_TSC_KHZ, 0, err);

	if (khz < 0)
		return khz;
	if ((uint64_t)llabs(khz - (long long)(uint32_t)saved_khz) <=
	    saved_khz * TSC_TOLERANCE_PPM / 1000000)
		return 0;
	return kvm_call(vcpu_fd, KVM_SET_TSC_KHZ, saved_khz, err);
}

int arch_restore(struct machine *machine, struct bh_reader *in, struct bh_err *err)
{
	struct cpuid_model model = cpuid_model(&machine->arch->cpuid);
	struct shared_state state;

	bh_read(in, &state, sizeof(state));
	if (memcmp(&state.model, &model, sizeof(model)) != 0)
		return bh_refuse(err, ESTALE, "it was made on a CPU with other features");
	for (unsigned i = 0; i < machine->config->vcpus; i++)
		if (restore_tsc_rate(machine->vcpus[i].fd, state.tsc_khz, err) < 0 ||
		    restore_vcpu(&machine->vcpus[i], state.tsc_khz, in, err) < 0)
			return bh_wrap(err, "vCPU %u", i);
	for (unsigned i = 0; i < KVM_NR_IRQCHIPS; i++)
		if (kvm_call(machine->vm_fd, KVM_SET_IRQCHIP, &state.chips[i], err) < 0)
			return bh_err_result(err);
	/* Time goes on from where it stopped, so the guest sees no jump. The agent sets the date.
	 */
	return kvm_call(machine->vm_fd, KVM_SET_CLOCK,
			&(struct kvm_clock_data){ .clock = state.clock_ns }, err);
}
