#include "vmm/kvm/x86/msr.h"

#include <asm/kvm_para.h>

#define FAR_OFF_MS UINT64_C(3600000)

static const struct {
	uint32_t first, last;
} unsaved[] = {
	/* Writing these is a command, or selects the older kvmclock. */
	{ MSR_KVM_WALL_CLOCK, MSR_KVM_SYSTEM_TIME },
	{ MSR_KVM_WALL_CLOCK_NEW, MSR_KVM_WALL_CLOCK_NEW },
	/* The guest has neither VMX nor Hyper-V's interface. */
	{ 0x480, 0x493 },
	{ 0x40000000, 0x400001ff },
	/* DEBUGCTL is zero until a debugger runs, and KVM on AMD may log each write to it. */
	{ 0x1d9, 0x1d9 },
	/* The guest has no record of branches and no performance counters, whether Intel's... */
	{ 0x1db, 0x1de },
	{ 0xc1, 0xc8 },
	{ 0x186, 0x18d },
	{ 0x309, 0x30b },
	{ 0x345, 0x345 },
	{ 0x38d, 0x390 },
	{ 0x3f1, 0x3f2 },
	{ 0x600, 0x600 },
	/* ...or AMD's. */
	{ 0xc0000300, 0xc0000303 },
	{ 0xc0010000, 0xc0010007 },
	{ 0xc0010200, 0xc001020b },
};

/* These are saved whether KVM lists them or not. */
static const uint32_t saved_last[] = {
	MSR_TSX_CONTROL,       /* Linux 6.1 does not, and a clone would get TSX back */
	MSR_MTRR_DEFAULT_TYPE, /* no KVM lists the MTRRs */
	MSR_AMD_DECODE_CONFIG, /* nor this, in which Linux asks LFENCE to serialize */
	MSR_TSC_DEADLINE,      /* its meaning depends on the TSC */
};

static bool is_saved_in_place(uint32_t index)
{
	for (size_t i = 0; i < bh_countof(saved_last); i++)
		if (index == saved_last[i])
			return false;
	for (size_t i = 0; i < bh_countof(unsaved); i++)
		if (index >= unsaved[i].first && index <= unsaved[i].last)
			return false;
	return true;
}

void msr_choose_saved(const struct msr_list *listed, struct msr_list *out)
{
	out->count = 0;
	for (uint32_t i = 0; i < listed->count; i++)
		if (is_saved_in_place(listed->indices[i]))
			out->indices[out->count++] = listed->indices[i];
	for (size_t i = 0; i < bh_countof(saved_last); i++)
		out->indices[out->count++] = saved_last[i];
}

int msr_list_saved(int kvm_fd, struct msr_list *out, struct bh_err *err)
{
	struct msr_list all = { .count = bh_countof(all.indices) - bh_countof(saved_last) };

	if (kvm_call(kvm_fd, KVM_GET_MSR_INDEX_LIST, &all, err) < 0)
		return bh_err_result(err);
	msr_choose_saved(&all, out);
	return 0;
}

struct one_msr {
	uint32_t count;
	uint32_t padding;
	struct kvm_msr_entry entry;
};

int msr_read(int vcpu_fd, uint32_t index, uint64_t *out, struct bh_err *err)
{
	struct one_msr msr = { 1, .entry.index = index };
	int count = kvm_call(vcpu_fd, KVM_GET_MSRS, &msr, err);

	if (count <= 0)
		return count ?: bh_refuse(err, ENXIO, "KVM has no MSR %#x", index);
	*out = msr.entry.data;
	return 0;
}

int msr_write(int vcpu_fd, uint32_t index, uint64_t value, struct bh_err *err)
{
	struct one_msr msr = { 1, .entry = { .index = index, .data = value } };
	int count = kvm_call(vcpu_fd, KVM_SET_MSRS, &msr, err);

	if (count <= 0)
		return count ?: bh_refuse(err, EINVAL, "KVM refuses a value for MSR %#x", index);
	return 0;
}

int msr_read_all(int vcpu_fd, const struct msr_list *list, struct msr_values *out,
		 struct bh_err *err)
{
	out->count = 0;
	for (uint32_t i = 0; i < list->count; i++) {
		uint64_t value = 0;
		int result = msr_read(vcpu_fd, list->indices[i], &value, err);

		if (result == -ENXIO)
			continue;
		if (result < 0)
			return result;
		if (out->count == MSRS_MAX)
			return bh_refuse(err, E2BIG, "KVM has more than %d MSRs", MSRS_MAX);
		out->entries[out->count++] = (struct kvm_msr_entry){ list->indices[i], 0, value };
	}
	return 0;
}

int msr_force_tsc(struct msr_values *values, uint64_t tsc_khz, struct bh_err *err)
{
	struct kvm_msr_entry *msr = values->entries, *end = msr + values->count;

	while (msr < end && msr->index != MSR_TSC)
		msr++;
	if (msr == end || values->count == MSRS_MAX)
		return bh_refuse(err, ENOTSUP, "KVM has no TSC, or too many MSRs");
	memmove(msr + 1, msr, (end - msr) * sizeof(*msr));
	values->count++;
	msr->data += FAR_OFF_MS * tsc_khz;
	return 0;
}

int msr_write_all(int vcpu_fd, struct msr_values *values, struct bh_err *err)
{
	for (;;) {
		int done = kvm_call(vcpu_fd, KVM_SET_MSRS, values, err);
		const struct kvm_msr_entry *refused;
		uint64_t present = 0;

		if (done < 0 || (uint32_t)done == values->count)
			return bh_min(done, 0);
		refused = &values->entries[done];
		if (msr_read(vcpu_fd, refused->index, &present, err) < 0 ||
		    present != refused->data)
			return bh_refuse(err, ESTALE, "KVM refuses the saved value of MSR %#x",
					 refused->index);
		values->count -= done + 1;
		memmove(values->entries, refused + 1, values->count * sizeof(*refused));
	}
}
