#include "decode.h"

#include "resources/sizing.h"

static const struct sizing_vm kvm = { VM_ENGINE_KVM, 16 * BH_GIB };

static uint64_t class_mib(uint64_t limit_mib)
{
	struct sizing_demand demand = { .limited_bytes = limit_mib * BH_MIB, .vcpus = 4 };

	return sizing_boot_bytes(&demand, UINT64_MAX) / BH_MIB;
}

static void ram_is_the_smallest_class_with_room_for_the_kernel(void **unused)
{
	static const uint64_t cases[][2] = {
		{ 6, 256 },   { 128, 256 },   { 256, 384 },
		{ 512, 768 }, { 1024, 1536 }, { 4096, 6144 },
	};
	struct sizing_demand unlimited = { .unlimited = true, .vcpus = 32 };

	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_int_equal(class_mib(cases[i][0]), cases[i][1]);
	assert_int_equal(sizing_boot_bytes(&unlimited, UINT64_MAX), 2 * BH_GIB);
}

static void large_limits_share_one_template_and_grow_from_it(void **unused)
{
	for (uint64_t limit = 6 * BH_GIB; limit <= 400 * BH_GIB; limit *= 2) {
		struct sizing_demand demand = { .limited_bytes = limit, .vcpus = 4 };
		uint64_t boot = sizing_boot_bytes(&demand, UINT64_MAX);

		assert_int_equal(boot, 6 * BH_GIB);
		assert_in_range(sizing_grown_bytes(boot, sizing_ram_bytes(&demand), UINT64_MAX),
				limit + limit / 64, limit + limit / 16);
	}
	assert_int_equal(class_mib(UINT64_MAX / BH_MIB), 6 * 1024);
}

static void a_small_guest_stays_in_its_class_on_a_large_host(void **unused)
{
	struct sizing_demand demand = { .vcpus = 1,
					.vcpus_max = 32,
					.limited_bytes = 128 * BH_MIB };

	assert_int_equal(sizing_boot_bytes(&demand, UINT64_MAX), 256 * BH_MIB);
}

/* QEMU was seen to hold 18 MiB with a spare region of 22 GiB, and 65 MiB with one of 510 GiB. */
static void qemus_allowance_grows_with_the_spare_region(void **unused)
{
	struct sizing_vm small = { VM_ENGINE_QEMU_KVM, 128 * BH_GIB }, large = small;

	large.max_bytes = 512 * BH_GIB;
	assert_int_equal(sizing_host_bytes(BH_GIB, &large) - sizing_host_bytes(BH_GIB, &small),
			 48 * BH_MIB);
	assert_in_range(sizing_ram_within(BH_GIB, &small) - sizing_ram_within(BH_GIB, &large),
			46 * BH_MIB, 50 * BH_MIB);
	large.engine = VM_ENGINE_KVM;
	assert_int_equal(sizing_host_bytes(BH_GIB, &large), sizing_host_bytes(BH_GIB, &kvm));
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
				sizing_ram_within(limit + overheads_mib[engine] * BH_MIB,
						  &(struct sizing_vm){ engine, 128 * BH_GIB });

			assert_in_range(sizing_boot_bytes(&demand, most), 160 * BH_MIB, most);
			assert_in_range(most, limit - limit / 128 + 160 * BH_MIB,
					limit + 168 * BH_MIB);
		}
	}
}

static void a_pod_with_no_overhead_still_gets_a_guest_that_boots(void **unused)
{
	struct sizing_demand demand = { .limited_bytes = 16 * BH_MIB, .vcpus = 4 };
	uint64_t most = sizing_ram_within(demand.limited_bytes, &kvm);

	assert_int_equal(most, 0);
	assert_int_equal(sizing_boot_bytes(&demand, most), 160 * BH_MIB);
}

static void a_reservation_is_there_at_the_start_unless_the_operator_caps_it(void **unused)
{
	struct sizing_demand demand = { .vcpus = 4 };

	sizing_add(&demand, &(Oci__Memory){ .reservation = 4 * BH_GIB });
	assert_int_equal(sizing_boot_bytes(&demand, UINT64_MAX), 4 * BH_GIB);
	demand.shared_bytes = 512 * BH_MIB;
	assert_int_equal(sizing_boot_bytes(&demand, UINT64_MAX), 512 * BH_MIB);
}

static uint64_t relief_mib(const struct sizing_demand *demand, enum sizing_shortage shortage)
{
	return sizing_relief_limit(demand, shortage, 16 * BH_GIB, &kvm) / BH_MIB;
}

static void only_a_container_with_no_limit_gains_by_asking(void **unused)
{
	struct sizing_demand demand = { .vcpus = 4 };

	sizing_add(&demand, &(Oci__Memory){ .limit = BH_GIB, .reservation = BH_GIB });
	assert_int_equal(relief_mib(&demand, SIZING_SHORT_OF_MEMORY), 0);
	assert_int_equal(relief_mib(&demand, SIZING_SHORT_OF_CACHE), 0);

	sizing_add(&demand, &(Oci__Memory){ .limit = -1 });
	assert_in_range(relief_mib(&demand, SIZING_SHORT_OF_MEMORY), 14 * 1024, 15 * 1024);
	assert_in_range(relief_mib(&demand, SIZING_SHORT_OF_CACHE), 3 * 1024, 4 * 1024);

	demand.shared_bytes = 512 * BH_MIB;
	assert_int_equal(relief_mib(&demand, SIZING_SHORT_OF_MEMORY), 1024 + 512 + 128);
}

static void a_lazy_limit_costs_no_ram_until_the_guest_asks(void **unused)
{
	struct sizing_demand demand = { .vcpus = 4, .lazy_bytes = 8 * BH_GIB };

	sizing_add(&demand, &(Oci__Memory){ 0 });
	assert_int_equal(sizing_boot_bytes(&demand, 16 * BH_GIB), 2 * BH_GIB);
	assert_in_range(sizing_ram_bytes(&demand), 0, 2 * BH_GIB);
	assert_int_equal(relief_mib(&demand, SIZING_SHORT_OF_MEMORY), 8 * 1024 + 256 + 128);
}

static void a_guest_grows_by_blocks_that_its_kernel_can_take(void **unused)
{
	assert_int_equal(sizing_grown_bytes(BH_GIB, 1025 * BH_MIB, 9 * BH_GIB), 1152 * BH_MIB);
	assert_int_equal(sizing_grown_bytes(BH_GIB, 2 * BH_GIB, 1030 * BH_MIB), 1030 * BH_MIB);
	assert_int_equal(sizing_grown_bytes(BH_GIB, 2 * BH_GIB, 0), BH_GIB);
	assert_int_equal(sizing_grown_bytes(160 * BH_MIB, 150 * BH_MIB, BH_GIB), 160 * BH_MIB);
}

/* Compares the options that are added for a host of 8 MiB. */
static void assert_tmpfs(const char *options, const char *expected)
{
	bh_auto(bh_freep) char *json = bh_format("{'type':'tmpfs','options':[%s]}", options);
	bh_auto(bh_message_freep) Oci__Mount *mount = decode(json, &oci__mount__descriptor);
	bh_auto(bh_buf_free) struct bh_buf added = { 0 };
	size_t given = mount->n_options;

	sizing_fix_tmpfs(mount, 8 * BH_MIB);
	for (size_t i = given; i < mount->n_options; i++)
		bh_buf_printf(&added, "%s ", mount->options[i]);
	assert_string_equal(bh_buf_text(&added), expected);
}

static void a_tmpfs_is_sized_from_the_hosts_memory(void **unused)
{
	assert_tmpfs("'nosuid'", "size=4194304 nr_inodes=1024 ");
	assert_tmpfs("'mode=755,size=25%','nr_inodes=9'", "size=2097152 ");
	assert_tmpfs("'size=25%','size=64k'", "nr_inodes=1024 ");
	assert_tmpfs("'nr_blocks=3'", "nr_inodes=1024 ");
	assert_tmpfs("'remount'", "");
	assert_tmpfs("'bind'", "");
}

static void assert_pod(const char *annotations, int64_t bytes, int64_t quota, uint64_t period)
{
	bh_auto(bh_freep) char *json = bh_format("{'annotations':{%s}}", annotations);
	bh_auto(bh_message_freep) Oci__Spec *spec = decode(json, &oci__spec__descriptor);
	Oci__Memory memory;
	Oci__Cpu cpu;

	sizing_read_pod(spec, &memory, &cpu);
	assert_int_equal(memory.limit, bytes);
	assert_int_equal(cpu.quota, quota);
	assert_int_equal(cpu.period, period);
}

static void pod_size_comes_from_containerd_or_crio(void **unused)
{
	assert_pod("'io.kubernetes.cri.sandbox-memory':'4096'", 4096, 0, 0);
	assert_pod("'io.kubernetes.cri.sandbox-memory':'-1'", 0, 0, 0);
	assert_pod(
		"'io.kubernetes.cri.sandbox-cpu-quota':'5','io.kubernetes.cri.sandbox-cpu-period':'2'",
		0, 5, 2);
	assert_pod("'io.kubernetes.cri.sandbox-cpu-quota':'-1'", 0, 0, 0);
	assert_pod("'pod-linux-resources.crio.io':"
		   "'{\\'memory_limit_in_bytes\\':7,\\'cpu_quota\\':5,\\'cpu_period\\':2}'",
		   7, 5, 2);
	assert_pod("'io.kubernetes.cri-o.PodLinuxResources':'{'", 0, 0, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ram_is_the_smallest_class_with_room_for_the_kernel),
		cmocka_unit_test(a_pod_of_any_size_boots_within_its_overhead),
		cmocka_unit_test(a_pod_with_no_overhead_still_gets_a_guest_that_boots),
		cmocka_unit_test(a_reservation_is_there_at_the_start_unless_the_operator_caps_it),
		cmocka_unit_test(only_a_container_with_no_limit_gains_by_asking),
		cmocka_unit_test(a_lazy_limit_costs_no_ram_until_the_guest_asks),
		cmocka_unit_test(a_guest_grows_by_blocks_that_its_kernel_can_take),
		cmocka_unit_test(a_tmpfs_is_sized_from_the_hosts_memory),
		cmocka_unit_test(large_limits_share_one_template_and_grow_from_it),
		cmocka_unit_test(a_small_guest_stays_in_its_class_on_a_large_host),
		cmocka_unit_test(qemus_allowance_grows_with_the_spare_region),
		cmocka_unit_test(pod_size_comes_from_containerd_or_crio),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
