#include "resources/sizing.h"

#include <inttypes.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "json/json.h"
#include "oci/mount.h"
#include "oci/spec.h"

#define LEAST_BOOT_BYTES (160 * BH_MIB)
#define SMALLEST_CLASS_BYTES (256 * BH_MIB)
#define LARGEST_CLASS_BYTES (512 * BH_GIB)

/* The kernel sizes its tables by the RAM at boot, and runtimes such as the JVM size their heaps. */
#define UNLIMITED_BOOT_BYTES (2 * BH_GIB)

/*
 * A template holds a descriptor for each page of its RAM, which takes a 64th. Clones share those,
 * whereas each pays for the descriptors of what it adds. So limits up to 4 GiB need no growth.
 */
#define MOST_BOOT_BYTES (6 * BH_GIB)

/* The guest's kernel and agent, and what the kernel keeps for each vCPU, present or absent. */
#define GUEST_BASE_BYTES (96 * BH_MIB)
#define GUEST_VCPU_BYTES (2 * BH_MIB)
#define GUEST_ABSENT_VCPU_BYTES (512 * BH_KIB)

/* Page tables take a 512th, for each process that maps the RAM and for KVM. */
#define HOST_TABLES_SHARE 128

/* QEMU keeps three bits for each page that a guest could ever have, which is under an 8192nd. */
#define QEMU_BITMAPS_SHARE 8192
#define QEMU_ALLOWED_MAX_BYTES (128 * BH_GIB)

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
	unsigned absent = demand->vcpus_max - bh_min(demand->vcpus, demand->vcpus_max);

	return GUEST_BASE_BYTES + demand->vcpus * GUEST_VCPU_BYTES +
	       absent * GUEST_ABSENT_VCPU_BYTES;
}

/* Returns what QEMU's bitmaps take beyond the part that host_processes allows for. */
static uint64_t bitmap_bytes(const struct sizing_vm *vm)
{
	if (vm->engine == VM_ENGINE_KVM || vm->max_bytes <= QEMU_ALLOWED_MAX_BYTES)
		return 0;
	return (vm->max_bytes - QEMU_ALLOWED_MAX_BYTES) / QEMU_BITMAPS_SHARE;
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
	most_bytes = bh_min(most_bytes, MOST_BOOT_BYTES);
	while (bytes < wanted && sizing_class_bytes(bytes + 1) <= most_bytes)
		bytes = sizing_class_bytes(bytes + 1);
	return bytes;
}

uint64_t sizing_grown_bytes(uint64_t boot_bytes, uint64_t wanted_bytes, uint64_t most_bytes)
{
	uint64_t bytes = bh_min(bh_round_up(wanted_bytes, VM_MEMORY_SECTION_BYTES), most_bytes);

	return wanted_bytes <= boot_bytes ? boot_bytes : bh_max(bytes, boot_bytes);
}

/*
 * Takes a share of the host's memory. The host keeps a 16th of its memory, so that the guest's OOM
 * killer acts before the host's. It cannot reclaim a guest's page cache as it would its own, so
 * that alone gets a quarter at most.
 */
uint64_t sizing_relief_limit(const struct sizing_demand *demand, enum sizing_shortage shortage,
			     uint64_t host_bytes, const struct sizing_vm *vm)
{
	uint64_t share =
		shortage == SIZING_SHORT_OF_CACHE ? host_bytes / 4 : host_bytes - host_bytes / 16;
	uint64_t bytes = sizing_ram_within(share, vm);
	struct sizing_demand full = *demand;

	full.limited_bytes += demand->lazy_bytes;
	if (!demand->unlimited)
		return 0;
	if (demand->shared_bytes || demand->lazy_bytes)
		return bh_min(bytes, bh_round_up(sizing_ram_bytes(&full), VM_MEMORY_SECTION_BYTES));
	return bytes;
}

static void add_option(Oci__Mount *mount, const char *name, uint64_t value)
{
	bh_auto(bh_freep) char *option = bh_format("%s=%" PRIu64, name, value);

	bh_strings_add(&mount->options, &mount->n_options, option);
}

/* Appends the kernel's defaults as options, since of two options the last counts. */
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

uint64_t sizing_ram_within(uint64_t host_bytes, const struct sizing_vm *vm)
{
	uint64_t usual_bytes = host_processes[vm->engine].usual_bytes + bitmap_bytes(vm);
	uint64_t left = host_bytes - bh_min(host_bytes, usual_bytes);

	left -= left / (HOST_TABLES_SHARE + 1);
	return left - left % VM_MEMORY_STEP_BYTES;
}

uint64_t sizing_host_bytes(uint64_t ram_bytes, const struct sizing_vm *vm)
{
	return ram_bytes + ram_bytes / HOST_TABLES_SHARE + host_processes[vm->engine].most_bytes +
	       bitmap_bytes(vm);
}

bool sizing_is_pod(const Oci__Spec *spec)
{
	return bh_streq(oci_annotation(spec, "io.kubernetes.cri.container-type"), "sandbox") ||
	       bh_streq(oci_annotation(spec, "io.kubernetes.cri-o.ContainerType"), "sandbox");
}

static int64_t annotated_number(const Oci__Spec *spec, const char *key, uint64_t otherwise)
{
	const char *text = oci_annotation(spec, key);
	bool valid = text && text[strspn(text, "0123456789")] == '\0';

	return (int64_t)bh_min(valid ? strtoull(text, NULL, 10) : otherwise, (uint64_t)INT64_MAX);
}

/*
 * Reads containerd's annotations, or else CRI-O's. The sizes are only hints, since a guest grows as
 * containers join. A malformed one is absent.
 */
void sizing_read_pod(const Oci__Spec *spec, Oci__Memory *memory, Oci__Cpu *cpu)
{
	const char *json = oci_annotation(spec, "pod-linux-resources.crio.io")
				   ?: oci_annotation(spec, "io.kubernetes.cri-o.PodLinuxResources");
	bh_auto(bh_message_freep) Oci__PodResources *decoded = NULL;
	Oci__PodResources pod = OCI__POD_RESOURCES__INIT;
	struct bh_err err;

	if (json && json_decode(json, strlen(json), &oci__pod_resources__descriptor, 0, &decoded,
				&err) == 0)
		pod = *decoded;
	memory->limit = annotated_number(spec, "io.kubernetes.cri.sandbox-memory",
					 pod.memory_limit_in_bytes);
	cpu->quota = annotated_number(spec, "io.kubernetes.cri.sandbox-cpu-quota",
				      bh_max(pod.cpu_quota, 0));
	cpu->period =
		annotated_number(spec, "io.kubernetes.cri.sandbox-cpu-period", pod.cpu_period);
}
