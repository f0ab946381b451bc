#include "decode.h"

#include "sandbox/sizing.h"

static uint64_t class_mib(uint64_t limit_mib)
{
	struct sizing_demand demand = { .limited_bytes = limit_mib * BH_MIB, .vcpus = 4 };

	return sizing_boot_bytes(&demand, UINT64_MAX) / BH_MIB;
}

static void ram_is_the_smallest_class_with_room_for_the_kernel(void **unused)
{
	static const uint64_t cases[][2] = {
		{ 6, 256 },   { 128, 256 },   { 256, 384 },
		{ 512, 768 }, { 1024, 1536 }, { 16384, 24576 },
	};
	struct sizing_demand unlimited = { .unlimited_bytes = SIZING_DEFAULT_BYTES, .vcpus = 32 };

	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_int_equal(class_mib(cases[i][0]), cases[i][1]);
	assert_int_equal(sizing_class_bytes(sizing_ram_bytes(&unlimited)), SIZING_DEFAULT_BYTES);
	assert_int_equal(class_mib(UINT64_MAX / BH_MIB), 512 * 1024);
}

/* The overheads are those of docs/kubernetes.md. */
static void a_pod_of_any_size_boots_within_its_overhead(void **unused)
{
	static const uint64_t overheads_mib[] = {
		[VM_ENGINE_KVM] = 200, [VM_ENGINE_QEMU_KVM] = 264, [VM_ENGINE_QEMU_TCG] = 392
	};

	for (enum vm_engine engine = VM_ENGINE_KVM; engine <= VM_ENGINE_QEMU_TCG; engine++) {
		for (uint64_t limit = BH_MIB; limit < 1024 * BH_GIB; limit += limit / 7) {
			struct sizing_demand demand = { .limited_bytes = limit, .vcpus = 32 };
			uint64_t most =
				sizing_ram_within(limit + overheads_mib[engine] * BH_MIB, engine);

			assert_in_range(sizing_boot_bytes(&demand, most), 160 * BH_MIB, most);
			assert_in_range(most, limit - limit / 128 + 160 * BH_MIB,
					limit + 168 * BH_MIB);
		}
	}
}

static void a_pod_with_no_overhead_still_gets_a_guest_that_boots(void **unused)
{
	struct sizing_demand demand = { .limited_bytes = 16 * BH_MIB, .vcpus = 4 };
	uint64_t most = sizing_ram_within(demand.limited_bytes, VM_ENGINE_KVM);

	assert_int_equal(most, 0);
	assert_int_equal(sizing_boot_bytes(&demand, most), 160 * BH_MIB);
}

static void assert_vcpus(const char *json, const char *expected)
{
	static const unsigned users[] = { 2, 0, 1, 0 };
	bh_auto(bh_message_freep) Oci__Cpu *cpu = decode(json, &oci__cpu__descriptor);
	bh_auto(bh_freep) char *list = NULL;
	cpu_set_t chosen;

	sizing_choose_vcpus(cpu, bh_countof(users), users, &chosen);
	list = sizing_format_cpus(&chosen);
	assert_string_equal(list, expected);
}

static void quota_rounds_up_to_the_least_used_vcpus(void **unused)
{
	assert_vcpus("{'quota':-1}", "0-3");
	assert_vcpus("{'quota':1000}", "1");
	assert_vcpus("{'quota':1001,'period':1000}", "1,3");
	assert_vcpus("{'quota':900000}", "0-3");
}

static void cpuset_keeps_its_numbers_if_the_guest_has_them(void **unused)
{
	assert_vcpus("{'cpus':'0,2'}", "0,2");
	assert_vcpus("{'cpus':'0,2','quota':100000}", "2");
	assert_vcpus("{'cpus':'0,62-63'}", "1-3");
	assert_vcpus("{'cpus':'0-63'}", "0-3");
}

static uint64_t pod_bytes(const char *annotations)
{
	bh_auto(bh_freep) char *json = bh_format("{'annotations':{%s}}", annotations);
	bh_auto(bh_message_freep) Oci__Spec *spec = decode(json, &oci__spec__descriptor);

	return sizing_pod_bytes(spec);
}

static void pod_size_comes_from_containerd_or_crio(void **unused)
{
	assert_int_equal(pod_bytes("'io.kubernetes.cri.sandbox-memory':'4096'"), 4096);
	assert_int_equal(pod_bytes("'io.kubernetes.cri.sandbox-memory':'-1'"), 0);
	assert_int_equal(
		pod_bytes("'pod-linux-resources.crio.io':'{\\'memory_limit_in_bytes\\':7}'"), 7);
	assert_int_equal(pod_bytes("'io.kubernetes.cri-o.PodLinuxResources':'{'"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ram_is_the_smallest_class_with_room_for_the_kernel),
		cmocka_unit_test(a_pod_of_any_size_boots_within_its_overhead),
		cmocka_unit_test(a_pod_with_no_overhead_still_gets_a_guest_that_boots),
		cmocka_unit_test(quota_rounds_up_to_the_least_used_vcpus),
		cmocka_unit_test(cpuset_keeps_its_numbers_if_the_guest_has_them),
		cmocka_unit_test(pod_size_comes_from_containerd_or_crio),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
