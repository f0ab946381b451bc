/*
 * Shapes CPUID for processors that no test can run on, and holds the result to the rules of KVM
 * (__kvm_set_xcr and kvm_check_cpuid) and of the guest's kernel. The tables are models, not dumps:
 * each has the leaves that shaping reads or changes.
 */
#include "unit.h"
#include "vmm/kvm/x86/cpuid.h"

#define BIT(n) (UINT32_C(1) << (n))
#define INTEL 0x756e6547
#define AMD 0x68747541

#define XCR0_MPX 0x18
#define XCR0_AVX512 0xe0
#define XCR0_TILES 0x60000
#define AMX_BITS (BIT(22) | BIT(24) | BIT(25))

struct host {
	const char *name;
	uint32_t vendor, last_leaf, signature, xcr0, address_sizes;
	bool amx;	      /* whether KVM lists its instructions */
	uint32_t level_2_eax; /* the cache that the kinds of core differ in */
};

static const struct host hosts[] = {
	{ "Skylake", INTEL, 0x16, 0x50654, 0x2ff, 0x302e, false, 0x7c004143 },
	{ "Sapphire Rapids, Linux 6.1", INTEL, 0x1f, 0x806f8, 0x202e7, 0x3934, true, 0xfc004143 },
	{ "Sapphire Rapids, Linux 6.12", INTEL, 0x1f, 0x806f8, 0x2e7, 0x3934, true, 0xfc004143 },
	{ "Alder Lake, a P-core", INTEL, 0x1f, 0x90672, 0x207, 0x302e, false, 0xfc01c143 },
	{ "Alder Lake, an E-core", INTEL, 0x1f, 0x90672, 0x207, 0x302e, false, 0xfc00c143 },
	{ "Zen 2", AMD, 0x10, 0x830f10, 0x207, 0x3030, false, 0x4143 },
	{ "Zen 3", AMD, 0x10, 0xa00f11, 0x207, 0x3030, false, 0x4143 },
	{ "Zen 4", AMD, 0x10, 0xa10f11, 0x2e7, 0x3934, false, 0x4143 },
	{ "Zen 5", AMD, 0x10, 0xb00f21, 0x2e7, 0x3934, false, 0x4143 },
};
enum {
	OLD_SAPPHIRE_RAPIDS = 1,
	P_CORE = 3,
	E_CORE
};

static const struct {
	uint32_t size, offset;
} components[19] = {
	[2] = { 256, 576 }, [3] = { 64, 960 },	 [4] = { 64, 1024 },
	[5] = { 64, 1088 }, [6] = { 512, 1152 }, [7] = { 1024, 1664 },
	[9] = { 8, 2688 },  [17] = { 64, 2752 }, [18] = { 8192, 2816 },
};

static struct cpuid cpuid;

static void add(uint32_t function, uint32_t index, uint32_t eax, uint32_t ebx, uint32_t ecx,
		uint32_t edx)
{
	cpuid.leaves[cpuid.count++] =
		(struct kvm_cpuid_entry2){ function, index, 0, eax, ebx, ecx, edx };
}

static uint32_t area_size(uint32_t xcr0)
{
	uint32_t size = 576;

	for (size_t i = 0; i < bh_countof(components); i++)
		if (xcr0 & BIT(i) && components[i].size)
			size = components[i].offset + components[i].size;
	return size;
}

static void describe(const struct host *host)
{
	uint32_t caches = host->vendor == AMD ? 0x8000001d : 4;

	cpuid.count = 0;
	add(0, 0, host->last_leaf, host->vendor, 0, 0);
	add(1, 0, host->signature, 0x09800800, 0x76fab223, 0x0f8bfbff);
	add(7, 0, 1, BIT(5) | (host->xcr0 & XCR0_AVX512 ? BIT(16) : 0), 0,
	    BIT(26) | (host->amx ? AMX_BITS : 0));
	add(7, 1, BIT(4) | (host->amx ? BIT(21) : 0), 0, 0, host->amx ? BIT(8) : 0);
	add(caches, 0, host->level_2_eax, 0, 0, 0);
	add(caches, 1, 0x3c163, 0, 0, 0);
	add(0xb, 0, 0, 0, 0, 9);
	add(0xd, 0, host->xcr0, area_size(host->xcr0), area_size(host->xcr0), 0);
	for (uint32_t i = 2; i < bh_countof(components); i++)
		if (host->xcr0 & BIT(i))
			add(0xd, i, components[i].size, components[i].offset, 0, 0);
	if (host->amx) {
		add(0x1d, 0, 1, 0, 0, 0);
		add(0x1d, 1, 0x4002000, 0x80040, 16, 0);
		add(0x1e, 0, 0, 0x4010, 0, 0);
	}
	add(0x80000001, 0, 0, 0, host->vendor == AMD ? 0xc003f7 : 0x121, 0);
	add(0x80000008, 0, host->address_sizes, 0, host->vendor == AMD ? 0x707f : 0, 0);
}

static void shape(const struct host *host, unsigned vcpus)
{
	describe(host);
	cpuid_shape(&cpuid, vcpus);
	cpuid_identify(&cpuid, vcpus - 1);
}

static bool all_or_none(uint32_t xcr0, uint32_t group)
{
	return (xcr0 & group) == 0 || (xcr0 & group) == group;
}

/* Linux writes to XCR0 all that it is offered and has the instructions for. */
static bool kvm_takes_xcr0(uint32_t xcr0)
{
	return xcr0 & BIT(0) && (!(xcr0 & BIT(2)) || xcr0 & BIT(1)) &&
	       (!(xcr0 & XCR0_AVX512) || xcr0 & BIT(2)) && all_or_none(xcr0, XCR0_MPX) &&
	       all_or_none(xcr0, XCR0_AVX512) && all_or_none(xcr0, XCR0_TILES);
}

static void kvm_takes_the_registers_that_each_guest_is_offered(void **unused)
{
	assert_false(kvm_takes_xcr0(hosts[OLD_SAPPHIRE_RAPIDS].xcr0));
	for (const struct host *host = hosts; host < hosts + bh_countof(hosts); host++) {
		struct kvm_cpuid_entry2 xsave;

		shape(host, 4);
		xsave = cpuid_leaf(&cpuid, 0xd, 0);
		if (!kvm_takes_xcr0(xsave.eax))
			fail_msg("%s: KVM refuses %#x", host->name, xsave.eax);
		assert_int_equal(xsave.eax, host->xcr0 & ~XCR0_TILES);
		assert_int_equal(xsave.ecx, area_size(xsave.eax));
		assert_true(xsave.ecx <= sizeof(struct kvm_xsave));
		for (uint32_t i = 2; i < bh_countof(components); i++)
			assert_int_equal(cpuid_leaf(&cpuid, 0xd, i).eax,
					 xsave.eax & BIT(i) ? components[i].size : 0);
		assert_int_equal(cpuid_leaf(&cpuid, 0x80000008, 0).eax, host->address_sizes);
	}
}

static void amx_is_listed_only_with_both_of_its_components(void **unused)
{
	struct host permitted = hosts[OLD_SAPPHIRE_RAPIDS];

	for (const struct host *host = hosts; host < hosts + bh_countof(hosts); host++) {
		shape(host, 2);
		assert_int_equal(cpuid_leaf(&cpuid, 7, 0).edx, BIT(26));
		assert_int_equal(cpuid_leaf(&cpuid, 7, 1).eax, BIT(4));
		assert_int_equal(cpuid_leaf(&cpuid, 7, 1).edx, 0);
		assert_int_equal(cpuid_leaf(&cpuid, 0x1d, 1).eax, 0);
		assert_int_equal(cpuid_leaf(&cpuid, 0x1e, 0).ebx, 0);
	}
	permitted.xcr0 |= XCR0_TILES;
	shape(&permitted, 2);
	assert_int_equal(cpuid_leaf(&cpuid, 0xd, 0).eax, permitted.xcr0);
	assert_int_equal(cpuid_leaf(&cpuid, 7, 0).edx & AMX_BITS, AMX_BITS);
}

static void assert_one_package(const struct host *host, unsigned vcpus)
{
	uint32_t caches = host->vendor == AMD ? 0x8000001d : 4;
	struct kvm_cpuid_entry2 cores = cpuid_leaf(&cpuid, 0xb, 1);

	assert_int_equal(cores.ebx, vcpus);
	assert_int_equal(cores.edx, cpuid_leaf(&cpuid, 1, 0).ebx >> 24);
	assert_int_equal(cores.edx >> cores.eax, 0);
	assert_int_equal(cpuid_leaf(&cpuid, 0x1f, 1).ebx, host->last_leaf < 0x1f ? 0 : vcpus);
	assert_int_equal(cpuid_leaf(&cpuid, caches, 0).eax >> 14 & 0xfff, 0);
	assert_in_range((cpuid_leaf(&cpuid, caches, 1).eax >> 14 & 0xfff) + 1, vcpus, 2 * vcpus);
	assert_int_equal(cpuid_leaf(&cpuid, 0x80000008, 0).ecx & 0xff,
			 host->vendor == AMD ? vcpus - 1 : 0);
}

static void every_leaf_tells_of_the_same_package(void **unused)
{
	for (const struct host *host = hosts; host < hosts + bh_countof(hosts); host++) {
		for (unsigned vcpus = 1; vcpus <= 254; vcpus++) {
			shape(host, vcpus);
			assert_one_package(host, vcpus);
		}
	}
}

static void a_template_from_one_kind_of_core_suits_the_other(void **unused)
{
	struct cpuid_model big, little;

	shape(&hosts[P_CORE], 4);
	big = cpuid_model(&cpuid);
	shape(&hosts[E_CORE], 4);
	little = cpuid_model(&cpuid);
	assert_memory_equal(&big, &little, sizeof(big));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kvm_takes_the_registers_that_each_guest_is_offered),
		cmocka_unit_test(amx_is_listed_only_with_both_of_its_components),
		cmocka_unit_test(every_leaf_tells_of_the_same_package),
		cmocka_unit_test(a_template_from_one_kind_of_core_suits_the_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
