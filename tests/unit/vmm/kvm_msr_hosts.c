/*
 * Saves and restores MSRs on hosts that no test can run on. The file stands in for ioctl with a
 * model of KVM in Linux 6.1 and 6.12: which MSRs it lists, and what it does when user space reads
 * and writes them (kvm_set_msr_common, vmx_set_msr and svm_set_msr).
 */
#include <stdarg.h>

#include "unit.h"
#include "vmm/kvm/x86/msr.h"

#define TSC_HZ UINT64_C(2500000000)
#define PLATFORM_INFO 0xce
#define MISC_FEATURES 0x140

enum feature {
	INTEL = 1 << 0,
	AMD = 1 << 1,
	MPX = 1 << 2,
	TSX_CONTROL = 1 << 3,
	UMWAIT = 1 << 4,
	XFD = 1 << 5,
	PERFMON_V2 = 1 << 6,
};

static const struct {
	const char *name;
	unsigned features;
} processors[] = {
	{ "Skylake", INTEL | MPX },
	{ "Sapphire Rapids", INTEL | TSX_CONTROL | UMWAIT | XFD },
	{ "Alder Lake", INTEL | UMWAIT },
	{ "Zen 2", AMD },
	{ "Zen 3", AMD },
	{ "Zen 4", AMD | PERFMON_V2 },
	{ "Zen 5", AMD | PERFMON_V2 },
};

enum kernel {
	LINUX_6_1 = 1 << 0,
	LINUX_6_12 = 1 << 1,
	BOTH = LINUX_6_1 | LINUX_6_12,
	NEITHER = 0,
};

enum behaviour {
	STATE,	 /* it keeps what the guest wrote, which a clone needs */
	SETTING, /* it keeps what user space wrote, and starts alike in every VM */
	HIDDEN,	 /* CPUID hides its feature: it reads as 0, and takes only that */
	REFUSED, /* CPUID hides its feature: it has a value, and takes none */
	COMMAND, /* a write has an effect beyond the register, or goes into the host's log */
};

/* In KVM's own order. A row stands for a run of registers. */
static const struct row {
	uint32_t first, count;
	enum behaviour behaviour;
	enum kernel listed_by;
	unsigned needs;
} rows[] = {
	{ 0x174, 3, STATE, BOTH },	/* SYSENTER */
	{ 0xc0000081, 4, STATE, BOTH }, /* SYSCALL */
	{ 0xc0000102, 1, STATE, BOTH }, /* KERNEL_GS_BASE */
	{ MSR_TSC, 1, STATE, BOTH },
	{ 0x277, 1, STATE, BOTH },	       /* PAT */
	{ 0xc0010117, 1, SETTING, BOTH, AMD }, /* VM_HSAVE_PA */
	{ 0x3a, 1, STATE, BOTH, INTEL },       /* FEAT_CTL */
	{ 0xd90, 1, STATE, BOTH, MPX },	       /* BNDCFGS */
	{ 0xc0000103, 1, STATE, BOTH },	       /* TSC_AUX */
	{ 0x48, 1, STATE, BOTH },	       /* SPEC_CTRL */
	{ MSR_TSX_CONTROL, 1, STATE, LINUX_6_12, TSX_CONTROL },
	{ 0xe1, 1, STATE, BOTH, UMWAIT },
	{ 0x1c4, 2, STATE, BOTH, XFD },
	{ 0x1d9, 1, COMMAND, LINUX_6_12 }, /* DEBUGCTL */
	{ 0x1db, 4, HIDDEN, LINUX_6_12 },  /* the last branches */
	/* The performance counters. */
	{ 0x309, 3, HIDDEN, BOTH, INTEL },
	{ 0x38d, 3, HIDDEN, BOTH, INTEL },
	{ 0x390, 1, HIDDEN, LINUX_6_1, INTEL },
	{ 0x3f1, 2, HIDDEN, BOTH, INTEL },
	{ 0x600, 1, HIDDEN, BOTH, INTEL },
	{ 0xc1, 8, HIDDEN, BOTH, INTEL },
	{ 0x186, 8, HIDDEN, BOTH, INTEL },
	{ 0xc0010000, 8, HIDDEN, BOTH, AMD },
	{ 0xc0010200, 12, HIDDEN, BOTH, AMD },
	{ 0xc0000300, 4, HIDDEN, LINUX_6_12, PERFMON_V2 },
	/* KVM's own, and Hyper-V's. */
	{ 0x11, 2, COMMAND, BOTH },	  /* the older kvmclock */
	{ 0x4b564d01, 1, STATE, BOTH },	  /* SYSTEM_TIME_NEW */
	{ 0x4b564d00, 1, COMMAND, BOTH }, /* WALL_CLOCK_NEW */
	{ 0x40000000, 4, COMMAND, BOTH },
	{ 0x40000100, 9, COMMAND, BOTH },
	{ 0x4b564d02, 1, SETTING, BOTH }, /* ASYNC_PF_EN */
	{ 0x4b564d03, 2, STATE, BOTH },	  /* STEAL_TIME and PV_EOI_EN */
	{ 0x4b564d06, 2, SETTING, BOTH }, /* ASYNC_PF_INT and _ACK */
	{ 0x3b, 1, STATE, BOTH },	  /* TSC_ADJUST */
	{ MSR_TSC_DEADLINE, 1, STATE, BOTH },
	{ 0x10a, 1, SETTING, BOTH },	    /* ARCH_CAPABILITIES */
	{ 0x345, 1, REFUSED, BOTH, INTEL }, /* PERF_CAPABILITIES */
	{ MSR_MISC_ENABLE, 1, STATE, BOTH },
	{ 0x17a, 2, STATE, BOTH },	    /* MCG_STATUS and MCG_CTL */
	{ 0x4d0, 1, SETTING, BOTH, INTEL }, /* MCG_EXT_CTL */
	{ 0x9e, 1, SETTING, BOTH },	    /* SMBASE */
	{ 0x34, 1, SETTING, BOTH },	    /* SMI_COUNT */
	{ PLATFORM_INFO, 1, STATE, BOTH },
	{ MISC_FEATURES, 1, STATE, BOTH },
	{ 0xc001011f, 1, STATE, BOTH, AMD },   /* VIRT_SPEC_CTRL */
	{ 0xc0000104, 1, SETTING, BOTH, AMD }, /* TSC_RATIO */
	{ 0x1fc, 1, STATE, BOTH },	       /* POWER_CTL */
	{ 0x8b, 1, SETTING, BOTH },	       /* UCODE_REV */
	{ 0x480, 18, REFUSED, BOTH, INTEL },   /* VMX's capabilities */
	{ 0xc0010015, 1, STATE, BOTH },	       /* HWCR */
	{ 0x4b564d05, 1, STATE, BOTH },	       /* POLL_CONTROL */
	{ MSR_MTRR_DEFAULT_TYPE, 1, STATE, NEITHER },
	{ MSR_AMD_DECODE_CONFIG, 1, STATE, NEITHER, AMD },
};

struct vcpu {
	struct msr {
		uint32_t index;
		uint64_t value;
		const struct row *row;
	} msrs[MSRS_MAX];
	size_t count;
	bool tsc_was_written;
	unsigned needless_writes;
};

static const char *processor;
static enum kernel kernel;
static struct vcpu vcpus[2]; /* a descriptor is an index into this */
enum {
	ORIGINAL,
	CLONE
};

static struct msr *find(struct vcpu *vcpu, uint32_t index)
{
	for (size_t i = 0; i < vcpu->count; i++)
		if (vcpu->msrs[i].index == index)
			return &vcpu->msrs[i];
	return NULL;
}

static void create_vcpu(struct vcpu *vcpu, unsigned features)
{
	*vcpu = (struct vcpu){ 0 };
	for (const struct row *row = rows; row < rows + bh_countof(rows); row++)
		for (uint32_t i = 0; i < row->count && (row->needs & ~features) == 0; i++)
			vcpu->msrs[vcpu->count++] =
				(struct msr){ row->first + i, row->behaviour == REFUSED, row };
}

/* Linux 6.1 takes a TSC that is within a second of its own as a wish to keep that. */
static bool ignores_tsc(const struct vcpu *vcpu, uint64_t present, uint64_t written)
{
	return (kernel == LINUX_6_1 || vcpu->tsc_was_written) && written < present + TSC_HZ &&
	       written + TSC_HZ > present;
}

static bool write_msr(struct vcpu *vcpu, const struct kvm_msr_entry *entry)
{
	struct msr *msr = find(vcpu, entry->index);

	if (!msr)
		return false;
	if (msr->row->behaviour == COMMAND)
		fail_msg("%s: MSR %#x was written", processor, entry->index);
	if (msr->row->behaviour == HIDDEN || msr->row->behaviour == REFUSED) {
		vcpu->needless_writes++;
		return msr->row->behaviour == HIDDEN && entry->data == 0;
	}
	if (entry->index == MISC_FEATURES && entry->data && !find(vcpu, PLATFORM_INFO)->value)
		return false;
	/* The timer is set for the distance from the TSC, so that has to be the saved one. */
	if (entry->index == MSR_TSC_DEADLINE)
		assert_int_equal(find(vcpu, MSR_TSC)->value,
				 find(&vcpus[ORIGINAL], MSR_TSC)->value);
	if (entry->index != MSR_TSC || !ignores_tsc(vcpu, msr->value, entry->data))
		msr->value = entry->data;
	vcpu->tsc_was_written |= entry->index == MSR_TSC;
	return true;
}

static bool read_msr(struct vcpu *vcpu, struct kvm_msr_entry *entry)
{
	const struct msr *msr = find(vcpu, entry->index);

	if (msr)
		entry->data = msr->value;
	return msr;
}

static int list_msrs(const struct vcpu *vcpu, struct kvm_msr_list *list)
{
	uint32_t room = list->nmsrs;

	list->nmsrs = 0;
	for (size_t i = 0; i < vcpu->count; i++)
		if (vcpu->msrs[i].row->listed_by & kernel)
			list->indices[list->nmsrs++] = vcpu->msrs[i].index;
	assert_true(list->nmsrs <= room);
	return 0;
}

/* KVM stops at the first MSR that fails, and returns how many went before it. */
int ioctl(int fd, unsigned long request, ...)
{
	struct kvm_msrs *msrs;
	va_list arguments;
	uint32_t done = 0;

	va_start(arguments, request);
	msrs = va_arg(arguments, void *);
	va_end(arguments);
	if (request == KVM_GET_MSR_INDEX_LIST)
		return list_msrs(&vcpus[fd], (void *)msrs);
	assert_true(msrs->nmsrs < 256);
	while (done < msrs->nmsrs &&
	       (request == KVM_GET_MSRS ? read_msr(&vcpus[fd], &msrs->entries[done])
					: write_msr(&vcpus[fd], &msrs->entries[done])))
		done++;
	return (int)done;
}

/* Gives each register of the guest's a value of its own. The boot takes under a second. */
static void boot(struct vcpu *vcpu)
{
	for (struct msr *msr = vcpu->msrs; msr < vcpu->msrs + vcpu->count; msr++)
		if (msr->row->behaviour == STATE)
			msr->value =
				msr->index == MSR_TSC ? TSC_HZ * 7 / 10 : ~(uint64_t)msr->index;
}

static int restore(struct msr_values *values, struct bh_err *err)
{
	return msr_force_tsc(values, TSC_HZ / 1000, err) ?: msr_write_all(CLONE, values, err);
}

static void save(unsigned features, struct msr_values *values)
{
	struct msr_list list;
	struct bh_err err;

	create_vcpu(&vcpus[ORIGINAL], features);
	boot(&vcpus[ORIGINAL]);
	assert_int_equal(msr_list_saved(ORIGINAL, &list, &err), 0);
	assert_int_equal(msr_read_all(ORIGINAL, &list, values, &err), 0);
}

static void on_each_host(void (*check)(void))
{
	for (size_t i = 0; i < bh_countof(processors); i++) {
		for (kernel = LINUX_6_1; kernel <= LINUX_6_12; kernel++) {
			struct msr_values values;
			struct bh_err err;

			processor = processors[i].name;
			save(processors[i].features, &values);
			create_vcpu(&vcpus[CLONE], processors[i].features);
			if (restore(&values, &err) < 0)
				fail_msg("%s: %s", processor, err.text);
			check();
		}
	}
}

static void check_state(void)
{
	for (size_t i = 0; i < vcpus[CLONE].count; i++)
		if (vcpus[CLONE].msrs[i].value != vcpus[ORIGINAL].msrs[i].value)
			fail_msg("%s: MSR %#x was lost", processor, vcpus[CLONE].msrs[i].index);
}

static void a_clone_has_every_msr_that_its_guest_wrote(void **unused)
{
	on_each_host(check_state);
}

static void check_economy(void)
{
	if (vcpus[CLONE].needless_writes)
		fail_msg("%s: %u needless writes", processor, vcpus[CLONE].needless_writes);
}

static void no_msr_of_a_hidden_feature_is_written(void **unused)
{
	on_each_host(check_economy);
}

static void a_host_that_lacks_a_saved_msr_refuses_the_clone(void **unused)
{
	struct msr_values values;
	struct bh_err err;

	kernel = LINUX_6_12;
	save(INTEL | TSX_CONTROL, &values);
	create_vcpu(&vcpus[CLONE], INTEL);
	assert_int_equal(restore(&values, &err), -ESTALE);
	assert_non_null(strstr(err.text, "0x122"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_clone_has_every_msr_that_its_guest_wrote),
		cmocka_unit_test(no_msr_of_a_hidden_feature_is_written),
		cmocka_unit_test(a_host_that_lacks_a_saved_msr_refuses_the_clone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
