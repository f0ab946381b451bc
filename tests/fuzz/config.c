/* config.json, through everything that reads it on the host before a guest exists. */
#include "fuzz.h"

#include <assert.h>

#include "base/log.h"
#include "json/json.h"
#include "oci/cgroup_files.h"
#include "oci/seccomp.h"
#include "oci/spec.h"
#include "resources/quota.h"
#include "resources/sizing.h"
#include "resources/vcpus.h"

/* What is encoded must decode, and the agent must be able to unpack it. */
static void round_trip(const Oci__Spec *spec)
{
	bh_auto(bh_message_freep) Oci__Spec *copy = bh_message_copy(spec);
	bh_auto(bh_message_freep) Oci__Spec *again = NULL;
	bh_auto(bh_freep) char *json = json_encode(copy, JSON_CAMEL | JSON_PRETTY);
	struct bh_err err;

	json_decode(json, strlen(json), &oci__spec__descriptor, 0, &again, &err);
	assert(again);
}

static void limit(const Oci__Resources *resources)
{
	static const struct vcpu_pool pool = { .max = 4 };
	bh_auto(cgroup_values_free) struct cgroup_values settings = { 0 };
	bh_auto(bh_message_freep) Oci__Resources *blank = quota_new();
	bh_auto(bh_message_freep) Oci__Resources *quota = NULL;
	struct bh_err err;
	cpu_set_t vcpus;

	if (quota_merge(blank, resources, &quota, &err) < 0)
		return;
	cgroup_limits_v1(quota, &settings);
	cgroup_limits_v2(quota, &settings);
	vcpus_choose(&pool, quota->cpu, &vcpus);
	assert(CPU_COUNT(&vcpus) > 0);
}

static void size_pod(const Oci__Spec *spec)
{
	Oci__Memory memory = OCI__MEMORY__INIT;
	Oci__Cpu cpu = OCI__CPU__INIT;
	unsigned count;

	sizing_read_pod(spec, &memory, &cpu);
	count = vcpus_at_boot(&cpu, 4);
	assert(count >= 1 && count <= 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_buf_free) struct bh_buf program = { 0 };
	struct bh_err err;
	uint32_t flags;

	bh_log_config.fd = -1;
	if (json_decode((const char *)data, size, &oci__spec__descriptor, 0, &spec, &err) < 0)
		return 0;
	round_trip(spec);
	if (oci_spec_check(spec, &err) < 0)
		return 0;
	size_pod(spec);
	limit(spec->linux_->resources);
	if (spec->linux_->seccomp)
		oci_seccomp_compile(spec->linux_->seccomp, NULL, &program, &flags, &err);
	return 0;
}
