#include "decode.h"

#include <glob.h>

#include "base/log.h"
#include "oci/documents.h"
#include "oci/spec.h"

/* Messages merge, so this adds to a valid configuration. */
static int check_with(const char *members, Oci__Spec **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *json = bh_format(
		"{'root':{'path':'rootfs'},'process':{'cwd':'/','args':['sh']},%s}", members);

	*out = decode(json, &oci__spec__descriptor);
	return oci_spec_check(*out, err);
}

static void assert_all_refused(const char *const cases[][2], size_t count)
{
	for (size_t i = 0; i < count; i++) {
		bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
		struct bh_err err;

		if (check_with(cases[i][0], &spec, &err) == 0)
			fail_msg("accepted %s", cases[i][0]);
		assert_contains(err.text, cases[i][1]);
	}
}

static int load_by_suffix(const char *path, void *out, struct bh_err *err)
{
	if (strstr(path, ".process.json"))
		return oci_process_load(path, out, err);
	if (strstr(path, ".resources.json"))
		return oci_resources_load(path, out, err);
	if (json_load(AT_FDCWD, path, &oci__spec__descriptor, JSON_STRICT, out, err) < 0)
		return bh_err_result(err);
	return oci_spec_check(*(Oci__Spec **)out, err);
}

static void what_docker_podman_and_containerd_send_is_accepted(void **unused)
{
	bh_auto(bh_freep) char *pattern = bh_format("%s/oci/*.json", getenv("TEST_DATA"));
	glob_t found;

	assert_int_equal(glob(pattern, 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		bh_auto(bh_message_freep) void *message = NULL;
		struct bh_err err;

		if (load_by_suffix(found.gl_pathv[i], &message, &err) < 0)
			fail_msg("%s: %s", found.gl_pathv[i], err.text);
	}
	globfree(&found);
}

static void what_engines_add_on_other_hosts_is_accepted(void **unused)
{
	static const char *const cases[] = {
		"'process':{'apparmorProfile':'docker-default'}",
		"'process':{'apparmorProfile':'containers-default-0.50.1'}",
		"'process':{'selinuxLabel':'system_u:system_r:container_t:s0:c1,c2'},"
		"'linux':{'mountLabel':'system_u:object_r:container_file_t:s0:c1,c2'}",
		"'linux':{'namespaces':[{'type':'time'},{'type':'cgroup'}]}",
		"'linux':{'resources':{'hugepageLimits':[{'pageSize':'1GB','limit':0}],"
		"'unified':{'memory.oom.group':'1'},'network':{'classID':0},"
		"'memory':{'swappiness':18446744073709551615,'kernel':-1},'cpu':{'quota':-1}}}",
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
		struct bh_err err;

		if (check_with(cases[i], &spec, &err) < 0)
			fail_msg("%s: %s", cases[i], err.text);
	}
}

static void checked_spec_is_normalised(void **unused)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	struct bh_err err;

	bh_log_config.fd = -1;
	assert_int_equal(
		check_with("'hostname':'','mounts':[{'destination':'tmp'}],'annotations':{'a':'b'},"
			   "'process':{'capabilities':{'bounding':['CAP_NEW','CAP_KILL']}},"
			   "'linux':{'cgroupsPath':'','namespaces':[{'type':'pid','path':''}]}",
			   &spec, &err),
		0);
	assert_true(spec->hooks && spec->process->user);
	assert_true(!spec->hostname && !spec->linux_->cgroups_path);
	assert_string_equal(spec->mounts[0]->destination, "/tmp");
	assert_int_equal(spec->process->capabilities->n_bounding, 1);
	assert_string_equal(spec->process->capabilities->bounding[0], "CAP_KILL");
	assert_null(oci_find_namespace(spec, "pid")->path);
	assert_null(oci_find_namespace(spec, "uts"));
	assert_string_equal(oci_annotation(spec, "a"), "b");
}

static void invalid_values_are_refused(void **unused)
{
	static const char *const cases[][2] = {
		{ "'root':{'path':''}", "root must be specified" },
		{ "'process':{'args':[]}", "args must not be empty" },
		{ "'process':{'cwd':'tmp'}", "Cwd must be an absolute path" },
		{ "'process':{'env':['A=','B']}", "process.env[1]: invalid environment variable" },
		{ "'process':{'user':{'uid':4294967295}}",
		  "process.user.uid: 4294967295 is out of range" },
		{ "'process':{'user':{'umask':512}}", "process.user.umask" },
		{ "'process':{'oomScoreAdj':1001}", "process.oomScoreAdj" },
		{ "'process':{'consoleSize':{'width':65536}}", "process.consoleSize" },
		{ "'process':{'rlimits':[{'type':'X'}]}", "wrong rlimit value: X" },
		{ "'process':{'rlimits':[{'type':'RLIMIT_AS','soft':1}]}", "above the hard one" },
		{ "'process':{'scheduler':{'policy':'SCHED_ISO'}}", "process.scheduler.policy" },
		{ "'process':{'scheduler':{'policy':'SCHED_RR'}}", "process.scheduler.priority" },
		{ "'process':{'ioPriority':{'class':'IOPRIO_CLASS_BE','priority':8}}",
		  "ioPriority.priority" },
		{ "'process':{'execCPUAffinity':{'final':'x'}}", "process.execCPUAffinity" },
		{ "'hostname':'a'", "unable to set hostname without a private UTS namespace" },
		{ "'mounts':[{}]", "mounts[0]: destination" },
		{ "'mounts':[{'destination':'/a','type':'bind'}]", "needs a source" },
		{ "'hooks':{'poststop':[{'path':'/a','timeout':0}]}",
		  "hooks.poststop[0]: timeout" },
		{ "'linux':{'namespaces':[{'type':'pid'},{'type':'pid'}]}", "duplicated ns" },
		{ "'linux':{'namespaces':[{'type':'net'}]}", "\"net\" is unknown" },
		{ "'linux':{'namespaces':[{'type':'user'}]}", "nor mappings to apply" },
		{ "'linux':{'uidMappings':[{'size':1}]}", "user namespace isn't enabled" },
		{ "'linux':{'timeOffsets':{'boottime':{}}}", "time namespace isn't enabled" },
		{ "'linux':{'maskedPaths':['/a']}", "without a private MNT namespace" },
		{ "'linux':{'rootfsPropagation':'x'}", "linux.rootfsPropagation" },
		{ "'linux':{'sysctl':{'vm.swappiness':'1'}}",
		  "not in a separate kernel namespace" },
		{ "'linux':{'sysctl':{'kernel/hostname':'a'}}", "conflicts with the OCI" },
		{ "'linux':{'sysctl':{'net.core.somaxconn':'1'}}", "not allowed in host network" },
		{ "'linux':{'namespaces':[{'type':'network'}],'sysctl':{'net/../vm/x':'1'}}",
		  "not in a separate" },
		{ "'linux':{'devices':[{'path':'/a','type':'x'}]}", "invalid device type" },
		{ "'linux':{'devices':[{'path':'/a','type':'c','major':4096}]}",
		  "devices[0]: major" },
		{ "'linux':{'resources':{'memory':{'limit':-2}}}",
		  "linux.resources: memory.limit" },
		{ "'linux':{'resources':{'memory':{'limit':2,'swap':1}}}", "memory+swap limit" },
		{ "'linux':{'resources':{'cpu':{'quota':999}}}", "cpu.quota" },
		{ "'linux':{'resources':{'cpu':{'cpus':'1-0'}}}", "cpu.cpus" },
		{ "'linux':{'resources':{'blockIO':{'weight':1}}}", "blockIO: weight" },
		{ "'linux':{'resources':{'devices':[{'access':'x'}]}}", "devices[0]: access" },
		{ "'linux':{'resources':{'unified':{'../a.b':''}}}", "CONTROLLER.PARAMETER" },
	};

	assert_all_refused(cases, bh_countof(cases));
}

static void what_a_vm_cannot_honour_is_refused_by_name(void **unused)
{
	static const char *const cases[][2] = {
		{ "'ociVersion':'2.0.0'", "ociVersion 2.0.0 is not supported" },
		{ "'vm':{'kernel':{'path':'/k'}}", "vm is not supported" },
		{ "'windows':{}", "windows is not supported" },
		{ "'process':{'apparmorProfile':'mine'}",
		  "apparmorProfile \"mine\" is not supported" },
		{ "'process':{'selinuxLabel':'u:r:mine_t:s0'}", "process.selinuxLabel" },
		{ "'mounts':[{'destination':'/a','options':['idmap']}]", "other than a bind" },
		{ "'mounts':[{'destination':'/a','source':'/b','options':['bind','idmap']}]",
		  "idmap needs both" },
		{ "'linux':{'intelRdt':{}}", "linux.intelRdt is not supported" },
		{ "'linux':{'netDevices':{'eth0':null}}", "linux.netDevices is not supported" },
		{ "'linux':{'memoryPolicy':{'mode':'MPOL_BIND','nodes':'1'}}", "one memory node" },
		{ "'linux':{'resources':{'rdma':{'mlx':{}}}}", "rdma is not supported" },
		{ "'linux':{'resources':{'network':{'classID':1}}}", "network is not supported" },
		{ "'linux':{'resources':{'hugepageLimits':[{'limit':1}]}}", "no huge pages" },
		{ "'linux':{'resources':{'memory':{'kernelTCP':1}}}", "memory.kernelTCP is not" },
		{ "'linux':{'resources':{'memory':{'disableOOMKiller':true}}}",
		  "disableOOMKiller is not" },
		{ "'linux':{'resources':{'cpu':{'realtimeRuntime':1}}}", "realtimeRuntime is not" },
	};

	assert_all_refused(cases, bh_countof(cases));
}

static void id_must_be_a_plain_file_name(void **unused)
{
	static const char *const bad[] = { "", ".", "..", "a/b", "a b", "\xc3\xa9" };
	bh_auto(bh_freep) char *lengthy = bh_format("%0256d", 0);
	struct bh_err err;

	assert_int_equal(oci_check_id("Web_1+a.b-c", &err), 0);
	assert_int_equal(oci_check_id(lengthy, &err), -EINVAL);
	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_int_equal(oci_check_id(bad[i], &err), -EINVAL);
}

static void examples_are_valid(void **unused)
{
	for (int rootless = 0; rootless <= 1; rootless++) {
		bh_auto(bh_freep) char *json = oci_example_json(rootless);
		bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
		struct bh_err err;

		assert_int_equal(try_decode(json, &oci__spec__descriptor, JSON_STRICT, &spec, &err),
				 0);
		assert_int_equal(oci_spec_check(spec, &err), 0);
		assert_int_equal(spec->linux_->n_uid_mappings, rootless);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_docker_podman_and_containerd_send_is_accepted),
		cmocka_unit_test(what_engines_add_on_other_hosts_is_accepted),
		cmocka_unit_test(checked_spec_is_normalised),
		cmocka_unit_test(invalid_values_are_refused),
		cmocka_unit_test(what_a_vm_cannot_honour_is_refused_by_name),
		cmocka_unit_test(id_must_be_a_plain_file_name),
		cmocka_unit_test(examples_are_valid),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
