#include "unit.h"
#include "vmm/kvm/x86/cpuid.h"

#define ALL UINT32_MAX

/* As KVM reports hosts with 64 cores of 2 threads, when asked on the CPU with APIC id 9. */
static const struct cpuid intel = {
	8,
	.leaves = {
		{ 0, .eax = 0x20, 0x756e6547 },
		{ 1, .eax = 0x806f8, 0x09800800, ALL, ALL },
		{ 4, 0, .eax = 0xfc004121 },
		{ 4, 1, .eax = 0xfc1fc163 },
		{ 0xa, .eax = 0x8300802 },
		{ 0xb, .edx = 9 },
		{ 0x1f, .edx = 9 },
		{ 0x80000008, .eax = 0x392e },
	},
};

static const struct cpuid amd = {
	7,
	.leaves = {
		{ 0, .eax = 0x10, 0x68747541 },
		{ 1, .eax = 0xa00f11, 0x09800800, 0, 0 },
		{ 0x80000001, .ecx = ALL },
		{ 0x80000008, .eax = 0x3030, .ecx = 0x707f },
		{ 0x8000001d, 0, .eax = 0x4121 },
		{ 0x8000001d, 1, .eax = 0x3c163 },
		{ 0x8000001e, .eax = 9, 0x104, 1 },
	},
};

static struct cpuid cpuid;

static void shape(const struct cpuid *host, unsigned vcpus, unsigned vcpu)
{
	cpuid = *host;
	cpuid_shape(&cpuid, vcpus);
	cpuid_identify(&cpuid, 0);
	cpuid_identify(&cpuid, vcpu);
}

static void assert_topology(uint32_t function, unsigned bits, unsigned vcpus, unsigned vcpu)
{
	struct kvm_cpuid_entry2 threads = cpuid_leaf(&cpuid, function, 0);
	struct kvm_cpuid_entry2 cores = cpuid_leaf(&cpuid, function, 1);

	assert_true(threads.eax == 0 && threads.ebx == 1 && threads.ecx == 0x100);
	assert_true(cores.eax == bits && cores.ebx == vcpus && cores.ecx == 0x201);
	assert_true(threads.edx == vcpu && cores.edx == vcpu);
	assert_int_equal(cpuid_leaf(&cpuid, function, 2).ecx, 2);
}

static void intel_is_one_package_of_single_threaded_cores(void **unused)
{
	shape(&intel, 6, 5);
	assert_int_equal(cpuid_leaf(&cpuid, 1, 0).ebx, 0x05080800);
	assert_int_equal(cpuid_leaf(&cpuid, 4, 0).eax, 0x1c000121);
	assert_int_equal(cpuid_leaf(&cpuid, 4, 1).eax, 0x1c01c163);
	assert_topology(0xb, 3, 6, 5);
	assert_topology(0x1f, 3, 6, 5);
}

static void amd_is_one_package_of_single_threaded_cores(void **unused)
{
	struct kvm_cpuid_entry2 ids;

	shape(&amd, 6, 5);
	assert_int_equal(cpuid_leaf(&cpuid, 1, 0).ebx, 0x05060800);
	assert_int_equal(cpuid_leaf(&cpuid, 0x80000008, 0).ecx, 0x3005);
	assert_int_equal(cpuid_leaf(&cpuid, 0x8000001d, 0).eax, 0x121);
	assert_int_equal(cpuid_leaf(&cpuid, 0x8000001d, 1).eax, 0x14163);
	ids = cpuid_leaf(&cpuid, 0x8000001e, 0);
	assert_true(ids.eax == 5 && ids.ebx == 5 && ids.ecx == 0);
	assert_topology(0xb, 3, 6, 5);
	assert_int_equal(cpuid_leaf(&cpuid, 0x1f, 0).ebx, 0);
}

static void counts_stop_at_the_top_of_their_fields(void **unused)
{
	shape(&intel, 254, 253);
	assert_int_equal(cpuid_leaf(&cpuid, 1, 0).ebx, 0xfdff0800);
	assert_int_equal(cpuid_leaf(&cpuid, 4, 0).eax, 0xfc000121);
	assert_topology(0xb, 8, 254, 253);
	shape(&intel, 1, 0);
	assert_false(cpuid_leaf(&cpuid, 1, 0).edx >> 28 & 1);
	assert_topology(0xb, 0, 1, 0);
}

static void the_guest_gets_no_nested_virtualisation_or_counters(void **unused)
{
	shape(&intel, 2, 0);
	assert_false(cpuid_leaf(&cpuid, 1, 0).ecx >> 5 & 1);
	assert_int_equal(cpuid_leaf(&cpuid, 0xa, 0).eax, 0);
	shape(&amd, 2, 0);
	assert_false(cpuid_leaf(&cpuid, 0x80000001, 0).ecx & (1 << 2 | 1 << 23));
}

static void the_model_changes_with_a_feature_and_not_with_the_core(void **unused)
{
	struct cpuid_model first, other;

	shape(&intel, 2, 0);
	first = cpuid_model(&cpuid);
	shape(&intel, 2, 1);
	other = cpuid_model(&cpuid);
	assert_memory_equal(&first, &other, sizeof(first));
	cpuid.leaves[1].ecx ^= 1;
	other = cpuid_model(&cpuid);
	assert_memory_not_equal(&first, &other, sizeof(first));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(intel_is_one_package_of_single_threaded_cores),
		cmocka_unit_test(amd_is_one_package_of_single_threaded_cores),
		cmocka_unit_test(counts_stop_at_the_top_of_their_fields),
		cmocka_unit_test(the_guest_gets_no_nested_virtualisation_or_counters),
		cmocka_unit_test(the_model_changes_with_a_feature_and_not_with_the_core),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
