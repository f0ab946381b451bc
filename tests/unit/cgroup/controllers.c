#include "decode.h"

#include "base/buffer.h"
#include "cgroup/systemd.h"
#include "oci/cgroup_files.h"

typedef void translator(const Oci__Resources *, struct cgroup_values *);

/* An optional setting is marked with "?". */
static void assert_writes(translator *translate, const char *json, const char *expected)
{
	bh_auto(bh_message_freep) Oci__Resources *resources =
		decode(json, &oci__resources__descriptor);
	bh_auto(cgroup_values_free) struct cgroup_values settings = { 0 };
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	translate(resources, &settings);
	for (size_t i = 0; i < settings.count; i++)
		bh_buf_printf(&text, "%s%s=%s;", settings.items[i].file,
			      settings.items[i].optional ? "?" : "", settings.items[i].value);
	assert_string_equal(bh_buf_text(&text), expected);
}

static void zeros_set_nothing(void **unused)
{
	static const char json[] =
		"{'memory':{'limit':0,'swap':0,'reservation':0},'pids':{},"
		"'cpu':{'shares':0,'quota':0,'period':0,'cpus':''},'blockIO':{'weight':0}}";

	assert_writes(cgroup_limits_v1, json, "");
	assert_writes(cgroup_limits_v2, json, "");
}

static void minus_one_lifts_a_limit(void **unused)
{
	static const char json[] = "{'memory':{'limit':-1},'cpu':{'quota':-1},'pids':{'limit':-1}}";

	assert_writes(cgroup_limits_v2, json,
		      "pids.max=max;memory.swap.max?=max;memory.max=max;cpu.max=max;");
	assert_writes(
		cgroup_limits_v1, json,
		"memory.memsw.limit_in_bytes?=-1;memory.limit_in_bytes=-1;cpu.cfs_quota_us=-1;");
}

static void v2_counts_swap_apart_from_memory(void **unused)
{
	static const char json[] = "{'memory':{'limit':300,'swap':400,'reservation':200}}";

	assert_writes(cgroup_limits_v2, json,
		      "memory.swap.max?=100;memory.max=300;memory.low=200;");
	assert_writes(cgroup_limits_v1, json,
		      "memory.memsw.limit_in_bytes?=-1;memory.limit_in_bytes=300;"
		      "memory.memsw.limit_in_bytes?=400;memory.soft_limit_in_bytes=200;");
}

static void cpu_limits_are_as_runc_writes_them(void **unused)
{
	assert_writes(cgroup_limits_v2,
		      "{'cpu':{'shares':1024,'quota':5000,'period':10000,'cpus':'1-2'}}",
		      "cpu.weight=39;cpu.max=5000 10000;cpuset.cpus=1-2;");
	assert_writes(cgroup_limits_v2, "{'cpu':{'shares':2,'idle':1,'quota':5000,'burst':1000}}",
		      "cpu.idle=1;cpu.max.burst?=0;cpu.max=5000;cpu.max.burst=1000;");
	assert_int_equal(cgroup_cpu_weight(2), 1);
	assert_int_equal(cgroup_cpu_weight(262144), 10000);
}

static void block_io_names_each_device(void **unused)
{
	static const char json[] =
		"{'blockIO':{'weight':1000,'weightDevice':[{'major':8,'weight':10}],"
		"'throttleReadBpsDevice':[{'major':8,'minor':16,'rate':7}],"
		"'throttleWriteIOPSDevice':[{'major':8,'rate':0}]}}";

	assert_writes(cgroup_limits_v2, json,
		      "io.bfq.weight?=1000;io.weight=10000;io.bfq.weight?=8:0 10;io.weight=8:0 1;"
		      "io.max=8:16 rbps=7;io.max=8:0 wiops=max;");
	assert_writes(
		cgroup_limits_v1, json,
		"blkio.bfq.weight=1000;blkio.bfq.weight_device=8:0 10;"
		"blkio.throttle.read_bps_device=8:16 7;blkio.throttle.write_iops_device=8:0 0;");
}

static void unified_comes_last_and_line_by_line(void **unused)
{
	assert_writes(cgroup_limits_v2,
		      "{'unified':{'io.max':'a\\nb\\n','pids.max':'9'},'pids':{'limit':0}}",
		      "pids.max=1;io.max=a;io.max=b;pids.max=9;");
}

static void systemd_paths_expand_their_slices(void **unused)
{
	static const char *const cases[][2] = {
		{ "a-b-c.slice:cri:x", "/a.slice/a-b.slice/a-b-c.slice/cri-x.scope" },
		{ ":docker:x", "/system.slice/docker-x.scope" },
		{ "-.slice:p:x", "/p-x.scope" },
		{ "/docker/x" },
		{ "a.slice:x" },
		{ "a.slice:p:" },
		{ "a:p:x" },
		{ "a--b.slice:p:x" },
		{ "a-.slice:p:x" },
		{ "a.slice:p:../x" },
		{ "a.slice:p:x.slice" },
		{ "a.slice:p:x:y" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_freep) char *path = NULL;
		struct scope scope = { 0 };
		struct bh_err err;

		if (scope_parse(cases[i][0], &scope, &err) == 0)
			path = scope_relative_path(&scope);
		assert_string_equal(path ?: "refused", cases[i][1] ?: "refused");
		free(scope.unit);
		free(scope.slice);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(zeros_set_nothing),
		cmocka_unit_test(minus_one_lifts_a_limit),
		cmocka_unit_test(v2_counts_swap_apart_from_memory),
		cmocka_unit_test(cpu_limits_are_as_runc_writes_them),
		cmocka_unit_test(block_io_names_each_device),
		cmocka_unit_test(unified_comes_last_and_line_by_line),
		cmocka_unit_test(systemd_paths_expand_their_slices),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
