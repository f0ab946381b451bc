#include "sandbox/sizing.h"

#include "base/alloc.h"
#include "base/buffer.h"
#include "oci/json.h"
#include "oci/names.h"
#include "oci/spec.h"

#define LEAST_BOOT_BYTES (160 * BH_MIB)
#define SMALLEST_CLASS_BYTES (256 * BH_MIB)
#define LARGEST_CLASS_BYTES (512 * BH_GIB)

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

uint64_t sizing_ram_bytes(const struct sizing_demand *demand)
{
	uint64_t limited = bh_min(demand->limited_bytes, LARGEST_CLASS_BYTES);

	/* Page descriptors take a 64th of RAM; hash tables and reserves take less. */
	return limited + limited / 32 + bh_max(base_bytes(demand), demand->unlimited_bytes);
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

	while (bytes < wanted && sizing_class_bytes(bytes + 1) <= most_bytes)
		bytes = sizing_class_bytes(bytes + 1);
	return bytes;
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
