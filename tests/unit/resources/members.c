/* Containers join and leave a sandbox in any order. The guest is a fake, and the cgroup is real. */
#include "decode.h"

#include "fake/guest.h"
#include "resources/resources.h"

#define POD "'annotations':{'io.kubernetes.cri.container-type':'sandbox'}"
#define MEMORY(bytes) "'resources':{'memory':{'limit':" #bytes "}}"

static struct resources *resources;
static struct agent_client *agent;
static struct vm_config size;
static struct bh_err err;
static struct vm *vm;

static Oci__Spec *spec_of(const char *members)
{
	bh_auto(bh_freep) char *json =
		bh_format("{'ociVersion':'1.2.0','process':{},'hooks':{},%s}", members);

	return decode(json, &oci__spec__descriptor);
}

static void start(const char *members)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = spec_of(members);
	const struct resources_config config = {
		.id = "members", .spec = spec, .engine = VM_ENGINE_KVM, .max_vcpus = 2
	};

	assert_int_equal(resources_new(&config, &resources, &err), 0);
	size = (struct vm_config){ .adopt = resources_adopt, .context = resources };
	resources_size_vm(resources, &size);
	assert_int_equal(vm_launch(&size, &vm, &err), 0);
	agent = agent_client_new(vm_connect_agent(vm, &err), NULL);
	assert_int_equal(resources_enforce(resources, vm, agent, &err), 0);
}

static int stop(void **unused)
{
	int result;

	agent_client_free(agent);
	vm_free(vm);
	result = cgroup_remove(resources_record(resources), &err);
	resources_free(resources);
	fake_reset();
	return result;
}

/* Adds a container, and checks the memory limit and the vCPUs that the agent would be asked for. */
static void join(uint32_t number, const char *members, int64_t limit, const char *vcpus)
{
	bh_auto(bh_message_freep) Agent__CreateRequest *request =
		bh_message_new(&agent__create_request__descriptor);
	bh_auto(bh_message_freep) Oci__Spec *spec = spec_of(members);

	request->container = number;
	request->spec = spec_of("'linux':{}");
	assert_int_equal(resources_add(resources, vm, agent, spec, request, &err), 0);
	assert_int_equal(resources_enforce(resources, vm, agent, &err), 0);
	assert_int_equal(request->spec->linux_->resources->memory->limit, limit);
	assert_string_equal(request->spec->linux_->resources->cpu->cpus ?: "any", vcpus);
}

static void a_sandboxs_limits_need_no_container_and_outlast_each(void **unused)
{
	start("'linux':{" MEMORY(67108864) "}");
	assert_int_equal(fake_memory_bytes(), 256 * BH_MIB);
	join(1, "'linux':{}", 67108864, "any");
	resources_remove(resources, 1);
	join(2, "'linux':{}", 67108864, "any");
	assert_int_equal(fake_memory_bytes(), 256 * BH_MIB);
}

static void a_pod_grows_for_later_containers_after_its_first_has_gone(void **unused)
{
	start("'annotations':{'io.kubernetes.cri.container-type':'sandbox',"
	      "'io.kubernetes.cri.sandbox-memory':'1','io.kubernetes.cri.sandbox-cpu-quota':'50000'},'linux':{}");
	assert_int_equal(size.vcpus, 1);
	if (size.vcpus_max < 2)
		skip();
	join(1, POD ",'linux':{}", 0, "any");
	join(2, "'linux':{'resources':{'memory':{'limit':4096},'cpu':{'quota':50000}}}", 4096, "0");
	assert_int_equal(fake_count("vm_add_vcpu"), 0);
	resources_remove(resources, 1);
	join(3, "'linux':{'resources':{'memory':{'limit':268435456},'cpu':{'quota':90000}}}",
	     268435456, "1");
	assert_int_equal(fake_count("vm_add_vcpu"), 1);
	assert_int_equal(fake_count("Online"), 1);
	assert_int_equal(fake_memory_bytes(), 384 * BH_MIB);
}

static void a_vcpu_that_did_not_come_online_is_not_added_twice(void **unused)
{
	bh_auto(bh_message_freep) Oci__Resources *lift =
		decode("{'cpu':{'quota':-1}}", &oci__resources__descriptor);
	bh_auto(bh_message_freep) Agent__UpdateRequest *undo = NULL;

	start("'linux':{'resources':{'cpu':{'quota':100000}}}");
	if (size.vcpus_max < 2)
		skip();
	join(1, "'linux':{}", 0, "0");
	fake_fail("Online", EIO, "no");
	assert_true(resources_update(resources, vm, agent, 1, lift, &err) < 0);
	undo = fake_last_request("Update");
	assert_string_equal(undo->resources->cpu->cpus, "0");
	resources_update(resources, vm, agent, 1, lift, &err);
	assert_int_equal(fake_count("vm_add_vcpu"), 1);
	assert_int_equal(fake_count("Online"), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_sandboxs_limits_need_no_container_and_outlast_each,
					  stop),
		cmocka_unit_test_teardown(a_pod_grows_for_later_containers_after_its_first_has_gone,
					  stop),
		cmocka_unit_test_teardown(a_vcpu_that_did_not_come_online_is_not_added_twice, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
