/*
 * What version 1 stored and sent must stay readable, so the files in tests/data/v1 never change.
 * With --schema, this prints the listing that a later version should keep beside them.
 */
#include "unit.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/file.h"
#include "checkpoint/folder.h"
#include "policy/file.h"
#include "protocol/agent.pb-c.h"
#include "protocol/clock.pb-c.h"
#include "protocol/cpus.pb-c.h"
#include "protocol/disk.pb-c.h"
#include "protocol/machine.pb-c.h"
#include "protocol/memory.pb-c.h"
#include "protocol/network.pb-c.h"
#include "protocol/sandbox.pb-c.h"
#include "protocol/standin.h"
#include "protocol/supervisor.pb-c.h"
#include "runc/state.h"
#include "sandbox/saved.pb-c.h"
#include "settings/settings.h"
#include "store/store.pb-c.h"
#include "vm/snapshot/snapshot.pb-c.h"

static struct bh_err err;

#define assert_opens(call)                        \
	do {                                      \
		if ((call) < 0)                   \
			fail_msg("%s", err.text); \
	} while (0)

static void settings_keep_their_meaning(void **unused)
{
	bh_auto(settings_freep) struct settings *settings = NULL;

	unsetenv("BULKHEAD_ENGINE");
	assert_opens(settings_load("config.json", NULL, &settings, &err));
	assert_int_equal(settings->engine, VM_ENGINE_QEMU_KVM);
	assert_string_equal(settings->image_dir, "/opt/guest");
	assert_string_equal(settings->policy, "web");
	assert_int_equal(settings->file->default_memory_mib, 512);
	assert_false(settings->file->share_pages);
}

static void add_layer(struct policy *policy, const char *path, Policy__Role role)
{
	Policy__File *file = NULL;

	assert_opens(policy_file_load(path, role, &file, &err));
	policy_add(policy, role, path, file);
}

static void policies_make_the_same_decisions(void **unused)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct policy_reason why;

	add_layer(policy, "denials.json", POLICY__ROLE__ADMINISTRATOR);
	add_layer(policy, "policy.json", POLICY__ROLE__INSTALLED);
	assert_true(policy_may_connect(policy, "api.example", NULL, 443, &why));
	assert_false(policy_may_connect(policy, "api.example", NULL, 80, &why));
	assert_true(policy_may_look_up(policy, "a.cdn.example", &why));
	assert_false(policy_may_look_up(policy, "bad.cdn.example", &why));
	assert_false(policy_may_share(policy, "/srv/private/key", &why));
	assert_int_equal(policy_limits(policy).timeout_s, 3600);
}

static void a_record_still_says_what_exec_and_delete_need(void **unused)
{
	bh_auto(state_freep) struct state *state = NULL;
	const State__Record *record;

	assert_opens(state_load("root", "web", &state, &err));
	record = state->record;
	assert_string_equal(record->status, container_status_name(CONTAINER_RUNNING));
	assert_int_equal(state_status(state), CONTAINER_STOPPED); /* its stand-in is long gone */
	assert_string_equal(record->process->env[0], "PATH=/usr/bin:/bin");
	assert_string_equal(record->annotations[0]->value, "blue");
	assert_string_equal(record->poststop[0]->path, "/bin/true");
	assert_true(record->standin->start_ticks > 0 && record->supervisor->start_ticks > 0);
	assert_contains(record->cgroup->directories[0], "/sys/fs/cgroup/");
}

static void a_checkpoint_still_verifies(void **unused)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = NULL;

	assert_opens(checkpoint_folder_open("checkpoint", true, &image, &err));
	assert_int_equal(image->manifest->n_files, 1);
}

static void a_stand_in_speaks_as_before(void **unused)
{
	assert_memory_equal(((int[]){ STANDIN_ATTACH, STANDIN_EXIT, STANDIN_HURRY, STANDIN_READY,
				      STANDIN_SIGNAL, STANDIN_RESIZE }),
			    ((int[]){ 1, 2, 3, 4, 5, 6 }), 6 * sizeof(int));
	assert_memory_equal(((int[]){ STANDIN_FD_MOUNTS, STANDIN_FD_NETWORK, STANDIN_FD_STDIN,
				      STANDIN_FD_STDOUT, STANDIN_FD_STDERR }),
			    ((int[]){ 0, 1, 2, 3, 4 }), 5 * sizeof(int));
	assert_int_equal(offsetof(struct standin_message, value), 4);
	assert_int_equal(offsetof(struct standin_message, text), 8);
}

static bool has_line(const struct bh_buf *text, const char *start, size_t size)
{
	bh_auto(bh_freep) char *wanted = bh_format("\n%.*s\n", (int)size, start);

	return strstr(bh_buf_text(text), wanted);
}

/* A line with its name, and one for each field: its name, number, label and type. */
static void list_message(const ProtobufCMessageDescriptor *message, struct bh_buf *out)
{
	static const char *const labels[] = { "required", "optional", "repeated", "plain" };
	const ProtobufCFieldDescriptor *field, *end = message->fields;

	if (has_line(out, message->name, strlen(message->name)))
		return;
	bh_buf_printf(out, "%s\n", message->name);
	if (message->n_fields > 0)
		end += message->n_fields;
	for (field = message->fields; field < end; field++) {
		const ProtobufCMessageDescriptor *inner = field->descriptor;

		bh_buf_printf(out, "%s %s %u %s ", message->name, field->name, field->id,
			      labels[field->label]);
		if (field->type == PROTOBUF_C_TYPE_MESSAGE)
			bh_buf_printf(out, "%s\n", inner->name);
		else
			bh_buf_printf(out, "%d\n", field->type);
	}
	for (field = message->fields; field < end; field++)
		if (field->type == PROTOBUF_C_TYPE_MESSAGE)
			list_message(field->descriptor, out);
}

static void list_service(const ProtobufCServiceDescriptor *service, struct bh_buf *out)
{
	for (unsigned i = 0; i < service->n_methods; i++) {
		const ProtobufCMethodDescriptor *method = &service->methods[i];

		bh_buf_printf(out, "%s/%s %s %s\n", service->name, method->name,
			      method->input->name, method->output->name);
		list_message(method->input, out);
		list_message(method->output, out);
	}
}

/* A snapshot holds an agent, and a supervisor outlives an upgrade, so their services count too. */
static void list_schema(struct bh_buf *out)
{
	static const ProtobufCMessageDescriptor *const messages[] = {
		&settings__file__descriptor, &policy__file__descriptor,
		&state__record__descriptor,  &checkpoint__manifest__descriptor,
		&store__record__descriptor,  &snapshot__machine__descriptor,
		&machine__state__descriptor, &saved__sandbox__descriptor,
	};
	static const ProtobufCServiceDescriptor *const services[] = {
		&supervisor__v1__supervisor__descriptor,
		&sandbox__v1__sandbox__descriptor,
		&agent__agent__descriptor,
		&clock__clock__descriptor,
		&cpus__cpus__descriptor,
		&disk__disk__descriptor,
		&memory__memory__descriptor,
		&net__network__descriptor,
	};

	bh_buf_printf(out, "# A number for a type is a ProtobufCType.\n");
	for (size_t i = 0; i < bh_countof(messages); i++)
		list_message(messages[i], out);
	for (size_t i = 0; i < bh_countof(services); i++)
		list_service(services[i], out);
}

static void fields_and_methods_are_only_added_and_none_becomes_required(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf then = { 0 }, now = { 0 };
	const char *line;
	size_t size;

	assert_opens(bh_read_file(AT_FDCWD, "schema.txt", BH_MIB, &then, &err));
	assert_opens(bh_read_file(AT_FDCWD, "sandbox/schema.txt", BH_MIB, &then, &err));
	assert_contains(bh_buf_text(&then), "settings.File version");
	assert_contains(bh_buf_text(&then), "store.Record version");
	list_schema(&now);
	for (line = strchr(bh_buf_text(&then), '\n') + 1; (size = strcspn(line, "\n"));
	     line += size + 1)
		if (!has_line(&now, line, size))
			fail_msg("changed or gone: %.*s", (int)size, line);
	for (line = bh_buf_text(&now); (size = strcspn(line, "\n")); line += size + 1)
		if (memmem(line, size, " required ", 10) && !has_line(&then, line, size) &&
		    has_line(&then, line, strcspn(line, " ")))
			fail_msg("new, and required: %.*s", (int)size, line);
}

static int enter_samples(void **unused)
{
	return chdir(getenv("TEST_DATA") ?: "tests/data") ?: chdir("v1");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(settings_keep_their_meaning),
		cmocka_unit_test(policies_make_the_same_decisions),
		cmocka_unit_test(a_record_still_says_what_exec_and_delete_need),
		cmocka_unit_test(a_checkpoint_still_verifies),
		cmocka_unit_test(a_stand_in_speaks_as_before),
		cmocka_unit_test(fields_and_methods_are_only_added_and_none_becomes_required),
	};
	bh_auto(bh_buf_free) struct bh_buf schema = { 0 };

	if (!bh_streq(argv[1], "--schema"))
		return cmocka_run_group_tests(tests, enter_samples, NULL);
	list_schema(&schema);
	return fputs(bh_buf_text(&schema), stdout) < 0;
}
