#include "vmm/kvm/x86/cpuid.h"

#include <asm/kvm_para.h>

#define BIT(n) (UINT32_C(1) << (n))

#define LEAF_FEATURES 0x1
#define LEAF_CACHES 0x4
#define LEAF_MORE_FEATURES 0x7
#define LEAF_COUNTERS 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_TILES 0x1d
#define LEAF_TILE_MULTIPLIER 0x1e
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_SIZES 0x80000008
#define LEAF_AMD_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_IDS 0x8000001e
#define LEAF_AMD_MORE_FEATURES 0x80000021
#define LEAF_AMD_COUNTERS 0x80000022
#define LEAF_AMD_TOPOLOGY 0x80000026

#define ECX_VMX BIT(5)
#define ECX_PDCM BIT(15)
#define ECX_TSC_DEADLINE BIT(24)
#define ECX_HYPERVISOR BIT(31)
#define EDX_HTT BIT(28)
#define AMD_ECX_SVM BIT(2)
#define AMD_ECX_PERFCTR_CORE BIT(23)
#define MORE_EDX_AMX (BIT(22) | BIT(24) | BIT(25))
#define MORE_1_EAX_AMX BIT(21)
#define MORE_1_EDX_AMX BIT(8)

#define XSTATE_TILE_CONFIG 17
#define XSTATE_TILE_DATA 18
#define XCR0_TILES (BIT(XSTATE_TILE_CONFIG) | BIT(XSTATE_TILE_DATA))
#define XSAVE_LEGACY_BYTES 576

/* The two words of a cpuid_model that are numbers, and not sets of features. */
#define MODEL_SIGNATURE 0
#define MODEL_ADDRESS_SIZES 15

/* Asynchronous page faults are left out: one in flight would be state that no template can hold. */
#define PARAVIRT_FEATURES                                                                     \
	(BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_CLOCKSOURCE2) |                      \
	 BIT(KVM_FEATURE_STEAL_TIME) | BIT(KVM_FEATURE_PV_EOI) | BIT(KVM_FEATURE_PV_UNHALT) | \
	 BIT(KVM_FEATURE_PV_TLB_FLUSH) | BIT(KVM_FEATURE_PV_SEND_IPI) |                       \
	 BIT(KVM_FEATURE_PV_SCHED_YIELD) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT))

static void set_field(uint32_t *word, unsigned low_bit, unsigned width, uint32_t value)
{
	uint32_t largest = BIT(width) - 1;

	*word = (*word & ~(largest << low_bit)) | bh_min(value, largest) << low_bit;
}

/* Returns how many bits of an APIC id number the cores. */
static unsigned core_bits(unsigned vcpus)
{
	return vcpus > 1 ? 32 - __builtin_clz(vcpus - 1) : 0;
}

struct kvm_cpuid_entry2 cpuid_leaf(const struct cpuid *cpuid, uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < cpuid->count; i++)
		if (cpuid->leaves[i].function == function && cpuid->leaves[i].index == index)
			return cpuid->leaves[i];
	return (struct kvm_cpuid_entry2){ 0 };
}

static void clear_leaf(struct kvm_cpuid_entry2 *leaf)
{
	leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
}

/* Gives each core the first two levels of cache to itself, and has all share the rest. */
static void shape_cache(struct kvm_cpuid_entry2 *leaf, unsigned vcpus)
{
	unsigned type = leaf->eax & 0x1f, level = leaf->eax >> 5 & 7;
	unsigned sharers = leaf->function == LEAF_CACHES ? BIT(core_bits(vcpus)) : vcpus;

	if (type == 0)
		return;
	set_field(&leaf->eax, 14, 12, level > 2 ? sharers - 1 : 0);
	if (leaf->function == LEAF_CACHES)
		set_field(&leaf->eax, 26, 6, BIT(core_bits(vcpus)) - 1);
}

static void shape_leaf(struct kvm_cpuid_entry2 *leaf, unsigned vcpus, bool amd)
{
	switch (leaf->function) {
	case LEAF_FEATURES:
		set_field(&leaf->ebx, 16, 8, amd ? vcpus : BIT(core_bits(vcpus)));
		leaf->ecx &= ~(ECX_VMX | ECX_PDCM);
		leaf->ecx |= ECX_TSC_DEADLINE | ECX_HYPERVISOR;
		leaf->edx = vcpus > 1 ? leaf->edx | EDX_HTT : leaf->edx & ~EDX_HTT;
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		shape_cache(leaf, vcpus);
		break;
	case LEAF_AMD_FEATURES:
		leaf->ecx &= ~(AMD_ECX_SVM | AMD_ECX_PERFCTR_CORE);
		break;
	case LEAF_SIZES:
		leaf->ecx = amd ? core_bits(vcpus) << 12 | (vcpus - 1) : 0;
		break;
	case KVM_CPUID_FEATURES:
		leaf->eax &= PARAVIRT_FEATURES;
		leaf->edx = 0;
		break;
	case LEAF_COUNTERS:
	case LEAF_AMD_SVM:
	case LEAF_AMD_IDS:
	case LEAF_AMD_COUNTERS:
	case LEAF_AMD_TOPOLOGY:
		clear_leaf(leaf);
		break;
	default:
		break;
	}
}

/* Replaces the host's levels with ours: one thread to a core, all cores in a package, the end. */
static void shape_topology(struct cpuid *cpuid, uint32_t function, unsigned vcpus)
{
	const struct kvm_cpuid_entry2 levels[] = {
		{ function, 0, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, 0, 1, 1 << 8 | 0 },
		{ function, 1, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, core_bits(vcpus), vcpus,
		  2 << 8 | 1 },
		{ function, 2, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, 0, 0, 2 },
	};
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cpuid->count; i++)
		if (cpuid->leaves[i].function != function)
			cpuid->leaves[kept++] = cpuid->leaves[i];
	cpuid->count = kept;
	if (cpuid_leaf(cpuid, 0, 0).eax < function || kept + bh_countof(levels) > CPUID_LEAVES_MAX)
		return;
	memcpy(&cpuid->leaves[kept], levels, sizeof(levels));
	cpuid->count += bh_countof(levels);
}

/* Returns the size of an XSAVE area that holds these components. */
static uint32_t xsave_bytes(const struct cpuid *cpuid, uint32_t components)
{
	uint32_t size = XSAVE_LEGACY_BYTES;

	for (unsigned i = 2; i < 32; i++) {
		struct kvm_cpuid_entry2 part = cpuid_leaf(cpuid, LEAF_XSAVE, i);

		if (components & BIT(i))
			size = bh_max(size, part.ebx + part.eax);
	}
	return size;
}

static void hide_amx(const struct cpuid *cpuid, struct kvm_cpuid_entry2 *leaf)
{
	switch (leaf->function) {
	case LEAF_MORE_FEATURES:
		if (leaf->index == 0)
			leaf->edx &= ~MORE_EDX_AMX;
		if (leaf->index == 1) {
			leaf->eax &= ~MORE_1_EAX_AMX;
			leaf->edx &= ~MORE_1_EDX_AMX;
		}
		break;
	case LEAF_XSAVE:
		if (leaf->index == 0 && leaf->eax & XCR0_TILES) {
			leaf->eax &= ~XCR0_TILES;
			leaf->ebx = leaf->ecx = xsave_bytes(cpuid, leaf->eax);
		}
		if (leaf->index == XSTATE_TILE_CONFIG || leaf->index == XSTATE_TILE_DATA)
			clear_leaf(leaf);
		break;
	case LEAF_TILES:
	case LEAF_TILE_MULTIPLIER:
		clear_leaf(leaf);
		break;
	default:
		break;
	}
}

void cpuid_shape(struct cpuid *cpuid, unsigned vcpus)
{
	uint32_t vendor = cpuid_leaf(cpuid, 0, 0).ebx;
	bool amd = !memcmp(&vendor, "Auth", 4) || !memcmp(&vendor, "Hygo", 4);
	/* Before Linux 6.4, KVM offers one of AMX's two components, and faults a guest that takes
	 * it. */
	bool has_tiles = (cpuid_leaf(cpuid, LEAF_XSAVE, 0).eax & XCR0_TILES) == XCR0_TILES;

	for (uint32_t i = 0; i < cpuid->count; i++) {
		shape_leaf(&cpuid->leaves[i], vcpus, amd);
		if (!has_tiles)
			hide_amx(cpuid, &cpuid->leaves[i]);
	}
	shape_topology(cpuid, LEAF_TOPOLOGY, vcpus);
	shape_topology(cpuid, LEAF_TOPOLOGY_V2, vcpus);
}

void cpuid_identify(struct cpuid *cpuid, unsigned vcpu)
{
	for (uint32_t i = 0; i < cpuid->count; i++) {
		struct kvm_cpuid_entry2 *leaf = &cpuid->leaves[i];

		if (leaf->function == LEAF_FEATURES)
			set_field(&leaf->ebx, 24, 8, vcpu);
		else if (leaf->function == LEAF_TOPOLOGY || leaf->function == LEAF_TOPOLOGY_V2)
			leaf->edx = vcpu;
		else if (leaf->function == LEAF_AMD_IDS)
			leaf->eax = leaf->ebx = vcpu;
	}
}

struct cpuid_model cpuid_model(const struct cpuid *cpuid)
{
	struct kvm_cpuid_entry2 basic = cpuid_leaf(cpuid, LEAF_FEATURES, 0);
	struct kvm_cpuid_entry2 more = cpuid_leaf(cpuid, LEAF_MORE_FEATURES, 0);
	struct kvm_cpuid_entry2 more_1 = cpuid_leaf(cpuid, LEAF_MORE_FEATURES, 1);
	struct kvm_cpuid_entry2 more_2 = cpuid_leaf(cpuid, LEAF_MORE_FEATURES, 2);
	struct kvm_cpuid_entry2 xsave = cpuid_leaf(cpuid, LEAF_XSAVE, 0);
	struct kvm_cpuid_entry2 xsave_1 = cpuid_leaf(cpuid, LEAF_XSAVE, 1);
	struct kvm_cpuid_entry2 amd = cpuid_leaf(cpuid, LEAF_AMD_FEATURES, 0);
	struct kvm_cpuid_entry2 amd_more = cpuid_leaf(cpuid, LEAF_AMD_MORE_FEATURES, 0);
	struct kvm_cpuid_entry2 sizes = cpuid_leaf(cpuid, LEAF_SIZES, 0);
	struct kvm_cpuid_entry2 paravirt = cpuid_leaf(cpuid, KVM_CPUID_FEATURES, 0);

	return (struct cpuid_model){ { basic.eax, basic.ecx, basic.edx, more.ebx, more.ecx,
				       more.edx, more_1.eax, more_1.edx, more_2.edx, xsave.eax,
				       xsave_1.eax, xsave_1.ecx, amd.ecx, amd.edx, amd_more.eax,
				       sizes.eax, sizes.ebx, paravirt.eax } };
}

bool cpuid_model_covers(const struct cpuid_model *host, const struct cpuid_model *guest)
{
	for (size_t i = 0; i < bh_countof(host->words); i++) {
		bool is_number = i == MODEL_SIGNATURE || i == MODEL_ADDRESS_SIZES;
		uint32_t have = host->words[i], needed = guest->words[i];

		if (is_number ? have != needed : (needed & ~have) != 0)
			return false;
	}
	return true;
}
