/* The parts of the shim that only compute: addresses, URIs, options, layers and figures. */
#include "unit.h"

#include "address.h"
#include "idmap.h"
#include "json/json.h"
#include "metrics.h"
#include "metrics.pb-c.h"
#include "oci/id_map.h"
#include "rootfs.h"
#include "shim.h"
#include "uri.h"

static const struct invocation containerd = { .name_space = "k8s.io",
					      .caller_address = "/run/containerd/containerd.sock" };
static const struct invocation crio = { .name_space = "default", .caller_address = "" };

/* After an upgrade, a new container finds its pod's shim by this name alone. */
static void an_address_never_changes(void **unused)
{
	bh_auto(bh_freep) char *address = address_of(&containerd, "/run/bulkhead-shim", "pod");

	assert_string_equal(address, "unix:///run/bulkhead-shim/f3ccf7c3c835702ca959899f6211156c");
}

static void only_the_callers_own_annotations_join_a_pod(void **unused)
{
	static const char json[] =
		"{\"annotations\": {\"io.kubernetes.cri-o.ContainerType\": \"sandbox\","
		" \"io.kubernetes.cri-o.SandboxID\": \"mine\","
		" \"io.kubernetes.cri.container-type\": \"container\","
		" \"io.kubernetes.cri.sandbox-id\": \"theirs\"}}";
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	struct bh_err err;

	assert_int_equal(json_decode(json, strlen(json), &oci__spec__descriptor, 0, &spec, &err),
			 0);
	assert_null(pod_joined_by(&crio, spec));
	assert_string_equal(pod_joined_by(&containerd, spec), "theirs");
}

static void a_uri_becomes_a_scheme_and_words(void **unused)
{
	static const char *const cases[][2] = {
		{ "/a/b%20?c://d", "fifo|/a/b%20?c://d" },
		{ "", "fifo|" },
		{ "file:///a%20b+c", "file|/a b+c" },
		{ "binary:///log?a=1&&b+c=%2f%3D&flag", "binary|/log|a|1|b c|/=|flag|" },
	};
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_buf_free) struct bh_buf text = { 0 };
		bh_auto(uri_free) struct uri uri = { 0 };

		assert_int_equal(uri_parse(cases[i][0], &uri, &err), 0);
		bh_buf_printf(&text, "%s", uri.scheme);
		for (char **word = uri.words; *word; word++)
			bh_buf_printf(&text, "|%s", *word);
		assert_string_equal(bh_buf_text(&text), cases[i][1]);
	}
}

static void a_malformed_escape_is_refused(void **unused)
{
	static const char *const cases[] = { "file:///%", "file:///%4", "file:///%00",
					     "x:///?a=%zz" };
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(uri_free) struct uri uri = { 0 };

		assert_int_equal(uri_parse(cases[i], &uri, &err), -EINVAL);
	}
}

static void layers_are_named_from_the_folder_that_they_share(void **unused)
{
	static const char *const cases[][3] = {
		{ "lowerdir=/s/10/fs:/s/11/fs:/s/1/fs", "/s/", "lowerdir=10/fs:11/fs:1/fs" },
		{ "lowerdir=/s/1/fs", "/s/1/", "lowerdir=fs" },
		{ "lowerdir=/s/1:", NULL, "lowerdir=/s/1:" },
		{ "upperdir=/s/1/fs", NULL, "upperdir=/s/1/fs" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_freep) char *option = bh_strdup(cases[i][0]);
		bh_auto(bh_freep) char *folder = rootfs_shorten_layers(option);

		assert_true(bh_streq(folder, cases[i][1]));
		assert_string_equal(option, cases[i][2]);
	}
}

static int parse_maps(char *uids, char *gids, Oci__Mount **out)
{
	Task__Mount given = TASK__MOUNT__INIT;
	struct bh_err err;

	given.options = (char *[]){ uids, "ro", gids };
	given.n_options = 3;
	return idmap_parse(&given, out, &err);
}

static void id_options_become_mappings(void **unused)
{
	bh_auto(bh_message_freep) Oci__Mount *mount = NULL;

	assert_int_equal(parse_maps("uidmap=0:100:5,5:4000000000:7", "gidmap=1:2:3", &mount), 0);
	assert_int_equal(mount->n_options, 1);
	assert_string_equal(mount->options[0], "ro");
	assert_int_equal(oci_outer_id(OCI_UID_MAP(mount), 4), 104);
	assert_int_equal(oci_outer_id(OCI_UID_MAP(mount), 11), 4000000006);
	assert_int_equal(oci_outer_id(OCI_UID_MAP(mount), 12), UINT32_MAX);
	assert_int_equal(oci_outer_id(OCI_GID_MAP(mount), 3), 4);
}

static void a_malformed_or_missing_id_option_is_refused(void **unused)
{
	static char *const cases[] = {
		"uidmap=",	  "uidmap=0:1",	   "uidmap=0:1:",	    "uidmap=0:1:2,",
		"uidmap=0:1:2:3", "uidmap=0:-1:2", "uidmap=0:4294967296:1", "rw"
	};
	Oci__Mount *mount = NULL;

	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_int_equal(parse_maps(cases[i], "gidmap=0:1:2", &mount), -EINVAL);
}

static int parse_table(const char *toml, struct bh_err *err)
{
	Task__RuntimeOptions given = TASK__RUNTIME_OPTIONS__INIT;
	bh_auto(options_free) struct options options = { 0 };
	bh_auto(bh_message_freep) Task__Any *any = NULL;

	given.config_body = (ProtobufCBinaryData){ strlen(toml), (uint8_t *)toml };
	any = protocol_any("runtimeoptions.v1.Options", &given);
	return options_parse(any, &options, err);
}

static void an_option_that_means_nothing_here_is_refused_by_name(void **unused)
{
	struct bh_err err;

	assert_int_equal(parse_table("\n# x\n  ConfigPath = ''\nSystemdCgroup=true\n", &err), 0);
	assert_int_equal(parse_table("SystemdCgroup = true\nBinaryName = 'runc'", &err), -EINVAL);
	assert_contains(err.text, "no option BinaryName:");
}

static void runcs_options_are_understood(void **unused)
{
	Task__RuncOptions given = TASK__RUNC_OPTIONS__INIT;
	bh_auto(options_free) struct options options = { 0 };
	bh_auto(bh_message_freep) Task__Any *any = NULL;
	struct bh_err err;

	given.systemd_cgroup = true;
	any = protocol_any("type.googleapis.com/containerd.runc.v1.Options", &given);
	assert_int_equal(options_parse(any, &options, &err), 0);
	assert_true(options.systemd_cgroup);
	any->value.len--;
	assert_int_equal(options_parse(any, &options, &err), -EINVAL);

	given.binary_name = "crun";
	bh_message_free(any);
	any = protocol_any("containerd.runc.v1.Options", &given);
	assert_int_equal(options_parse(any, &options, &err), -EINVAL);
	assert_contains(err.text, "BinaryName");
}

static void *encode(bool unified)
{
	Agent__Counter cpu = AGENT__COUNTER__INIT, pids = AGENT__COUNTER__INIT;
	Agent__ContainerStats stats = AGENT__CONTAINER_STATS__INIT;
	bh_auto(bh_message_freep) Task__Any *any = NULL;

	cpu.name = "cpu.stat/usage_usec";
	cpu.value = 7;
	pids.name = "pids.max";
	pids.value = UINT64_MAX;
	stats.n_counters = 2;
	stats.counters = (Agent__Counter *[]){ &cpu, &pids };
	any = metrics_encode(&stats, unified);
	return wire_unpack(unified ? &metrics__v2__descriptor : &metrics__v1__descriptor,
			   any->value.data, any->value.len);
}

static void figures_have_the_units_of_each_cgroup_version(void **unused)
{
	bh_auto(bh_message_freep) Metrics__V1 *v1 = encode(false);
	bh_auto(bh_message_freep) Metrics__V2 *v2 = encode(true);

	assert_int_equal(v1->cpu->usage->total, 7000);
	assert_int_equal(v1->pids->limit, 0);
	assert_non_null(v1->memory->kernel);
	assert_int_equal(v2->cpu->usage_usec, 7);
	assert_int_equal(v2->pids->limit, UINT64_MAX);
	assert_non_null(v2->memory);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_never_changes),
		cmocka_unit_test(only_the_callers_own_annotations_join_a_pod),
		cmocka_unit_test(a_uri_becomes_a_scheme_and_words),
		cmocka_unit_test(a_malformed_escape_is_refused),
		cmocka_unit_test(layers_are_named_from_the_folder_that_they_share),
		cmocka_unit_test(id_options_become_mappings),
		cmocka_unit_test(a_malformed_or_missing_id_option_is_refused),
		cmocka_unit_test(an_option_that_means_nothing_here_is_refused_by_name),
		cmocka_unit_test(runcs_options_are_understood),
		cmocka_unit_test(figures_have_the_units_of_each_cgroup_version),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
