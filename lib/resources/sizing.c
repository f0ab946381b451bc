#include "resources/sizing.h"

#include <inttypes.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "json/json.h"
#include "oci/mount.h"
#include "oci/names.h"
#include "oci/spec.h"

#define LEAST_BOOT_BYTES (160 * BH_MIB)
#define SMALLEST_CLASS_BYTES (256 * BH_MIB)
#define LARGEST_CLASS_BYTES (512 * BH_GIB)

/* The kernel sizes its tables by the RAM at boot, and runtimes such as the JVM size their heaps. */
#define UNLIMITED_BOOT_BYTES (2 * BH_GIB)

/* Linux adds memory in blocks, which are larger if it boots with much. */
#define BLOCK_BYTES (128 * BH_MIB)
#define LARGE_BLOCK_BYTES (2 * BH_GIB)
#define LARGE_BLOCK_BOOT_BYTES (64 * BH_GIB)

/* The guest's kernel and agent, and what the kernel keeps for each CPU. */
#define GUEST_BASE_BYTES (96 * BH_MIB)
#define GUEST_VCPU_BYTES (2 * BH_MIB)

/* Page tables take a 512th, for each process that maps the RAM and for KVM. */
#define HOST_TABLES_SHARE 128

/* What the sandbox's processes hold beside the guest's RAM. Emulation keeps translated code. */
static const struct {
	uint64_t usual_bytes, most_bytes;
} host_processes[] = {
	[VM_ENGINE_KVM] = { 32 * BH_MIB, 128 * BH_MIB },
	[VM_ENGINE_QEMU_KVM] = { 96 * BH_MIB, 256 * BH_MIB },
	[VM_ENGINE_QEMU_TCG] = { 224 * BH_MIB, 512 * BH_MIB },
};

static uint64_t base_bytes(const struct sizing_demand *demand)
{
	return GUEST_BASE_BYTES + demand->vcpus * GUEST_VCPU_BYTES;
}

uint64_t sizing_host_ram_bytes(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

void sizing_add(struct sizing_demand *demand, const Oci__Memory *memory)
{
	if (memory->limit > 0) {
		demand->limited_bytes += bh_min((uint64_t)memory->limit, LARGEST_CLASS_BYTES);
		return;
	}
	demand->unlimited = true;
	if (memory->reservation > 0)
		demand->reserved_bytes +=
			bh_min((uint64_t)memory->reservation, LARGEST_CLASS_BYTES);
}

uint64_t sizing_ram_bytes(const struct sizing_demand *demand)
{
	uint64_t limited = bh_min(demand->limited_bytes, LARGEST_CLASS_BYTES);
	uint64_t shared = demand->unlimited ? demand->shared_bytes ?: demand->reserved_bytes : 0;

	/* Page descriptors take a 64th of RAM; hash tables and reserves take less. */
	return limited + limited / 32 + bh_max(base_bytes(demand), shared);
}

uint64_t sizing_class_bytes(uint64_t bytes)
{
	uint64_t power = SMALLEST_CLASS_BYTES;

	for (; power < bytes && power < LARGEST_CLASS_BYTES; power *= 2)
		if (bytes <= power + power / 2)
			return power + power / 2;
	return power;
}

uint64_t sizing_boot_bytes(const struct sizing_demand *demand, uint64_t most_bytes)
{
	uint64_t wanted = sizing_class_bytes(sizing_ram_bytes(demand));
	uint64_t bytes = bh_max(LEAST_BOOT_BYTES, base_bytes(demand));

	if (demand->unlimited && !demand->shared_bytes)
		wanted = bh_max(wanted, UNLIMITED_BOOT_BYTES);
	while (bytes < wanted && sizing_class_bytes(bytes + 1) <= most_bytes)
		bytes = sizing_class_bytes(bytes + 1);
	return bytes;
}

uint64_t sizing_grown_bytes(uint64_t boot_bytes, uint64_t wanted_bytes, uint64_t most_bytes)
{
	uint64_t bytes = bh_min(bh_round_up(wanted_bytes, BLOCK_BYTES), most_bytes);

	/* The driver takes a part of a small block, but the device hides a part of a large one. */
	if (boot_bytes >= LARGE_BLOCK_BOOT_BYTES)
		bytes = bh_min(bh_round_up(bytes, LARGE_BLOCK_BYTES),
			       most_bytes - most_bytes % LARGE_BLOCK_BYTES);
	return bh_max(bytes, boot_bytes);
}

/*
 * The host keeps a 16th of its memory, so that the guest's OOM killer acts before the host's. It
 * cannot reclaim a guest's page cache as it would its own, so that alone gets a quarter at most.
 */
uint64_t sizing_relief_limit(const struct sizing_demand *demand, enum sizing_shortage shortage,
			     uint64_t host_bytes, enum vm_engine engine)
{
	uint64_t share =
		shortage == SIZING_SHORT_OF_CACHE ? host_bytes / 4 : host_bytes - host_bytes / 16;
	uint64_t bytes = sizing_ram_within(share, engine);

	if (!demand->unlimited)
		return 0;
	if (demand->shared_bytes)
		return bh_min(bytes, bh_round_up(sizing_ram_bytes(demand), BLOCK_BYTES));
	return bytes;
}

static void add_option(Oci__Mount *mount, const char *name, uint64_t value)
{
	bh_auto(bh_freep) char *option = bh_format("%s=%" PRIu64, name, value);

	bh_strings_add(&mount->options, &mount->n_options, option);
}

/* The defaults are the kernel's. Of two options the last counts. */
void sizing_fix_tmpfs(Oci__Mount *mount, uint64_t host_bytes)
{
	const char *size = "50%", *option;
	struct oci_mount_options options;
	bool has_inodes = false;
	struct bh_err ignored; /* the agent reports it */
	uint64_t percent;
	char *rest = options.data;

	if (!bh_streq(mount->type, "tmpfs") || oci_mount_parse(mount, &options, &ignored) < 0 ||
	    options.bind || (options.set & MS_REMOUNT))
		return;
	while ((option = strsep(&rest, ","))) {
		size = bh_skip_prefix(option, "size=") ?: bh_skip_prefix(option, "nr_blocks=") ?: size;
		has_inodes |= bh_skip_prefix(option, "nr_inodes=") != NULL;
	}
	percent = strtoull(size, &rest, 0);
	if (bh_streq(rest, "%") && percent <= UINT16_MAX)
		add_option(mount, "size", host_bytes * percent / 100);
	if (!has_inodes)
		add_option(mount, "nr_inodes", host_bytes / 2 / (4 * BH_KIB));
}

uint64_t sizing_ram_within(uint64_t host_bytes, enum vm_engine engine)
{
	uint64_t left = host_bytes - bh_min(host_bytes, host_processes[engine].usual_bytes);

	left -= left / (HOST_TABLES_SHARE + 1);
	return left - left % VM_MEMORY_STEP_BYTES;
}

uint64_t sizing_host_bytes(uint64_t ram_bytes, enum vm_engine engine)
{
	return ram_bytes + ram_bytes / HOST_TABLES_SHARE + host_processes[engine].most_bytes;
}

bool sizing_is_pod(const Oci__Spec *spec)
{
	return bh_streq(oci_annotation(spec, "io.kubernetes.cri.container-type"), "sandbox") ||
	       bh_streq(oci_annotation(spec, "io.kubernetes.cri-o.ContainerType"), "sandbox");
}

/* A size is only a hint, since RAM grows as containers join: one that is malformed is absent. */
uint64_t sizing_pod_bytes(const Oci__Spec *spec)
{
	const char *number = oci_annotation(spec, "io.kubernetes.cri.sandbox-memory");
	const char *json = oci_annotation(spec, "pod-linux-resources.crio.io")
				   ?: oci_annotation(spec, "io.kubernetes.cri-o.PodLinuxResources");
	bh_auto(bh_message_freep) Oci__PodResources *pod = NULL;
	struct bh_err err;

	if (number && number[strspn(number, "0123456789")] == '\0')
		return strtoull(number, NULL, 10);
	if (json &&
	    json_decode(json, strlen(json), &oci__pod_resources__descriptor, 0, &pod, &err) == 0)
		return pod->memory_limit_in_bytes;
	return 0;
}

/* The host's numbers are kept if the guest has them all, so that disjoint cpusets stay so. */
static unsigned find_candidates(const char *list, unsigned vcpus, cpu_set_t *out)
{
	struct bh_err err;
	cpu_set_t wanted, common;

	CPU_ZERO(out);
	for (unsigned i = 0; i < vcpus; i++)
		CPU_SET(i, out);
	if (!list || oci_cpu_list_parse(list, &wanted, &err) < 0 || CPU_COUNT(&wanted) == 0)
		return vcpus;
	CPU_AND(&common, &wanted, out);
	if (CPU_EQUAL(&common, &wanted))
		*out = wanted;
	return bh_min((unsigned)CPU_COUNT(&wanted), vcpus);
}

void sizing_choose_vcpus(const Oci__Cpu *cpu, unsigned vcpus, const unsigned *users, cpu_set_t *out)
{
	cpu_set_t candidates;
	uint64_t count = find_candidates(cpu ? cpu->cpus : NULL, vcpus, &candidates);

	if (cpu && cpu->quota > 0) {
		uint64_t period_us = cpu->period ?: 100000;

		count = bh_min(count, (cpu->quota + period_us - 1) / period_us);
	}
	CPU_ZERO(out);
	while (count--) {
		unsigned best = vcpus;

		for (unsigned i = 0; i < vcpus; i++)
			if (CPU_ISSET(i, &candidates) && (best == vcpus || users[i] < users[best]))
				best = i;
		CPU_CLR(best, &candidates);
		CPU_SET(best, out);
	}
}

char *sizing_format_cpus(const cpu_set_t *set)
{
	struct bh_buf text = { 0 };

	for (int last = 0; last < CPU_SETSIZE; last++) {
		int first = last;

		if (!CPU_ISSET(first, set))
			continue;
		while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
			last++;
		bh_buf_printf(&text, "%s%d", text.size ? "," : "", first);
		if (last > first)
			bh_buf_printf(&text, "-%d", last);
	}
	return (char *)text.data ?: bh_strdup("");
}
