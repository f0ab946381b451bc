/*
 * Drives one savable VM through lib/vm, with no sandbox around it. Its arguments are steps:
 *
 *   boot ROOT REQUEST   starts a guest, and the container of a JSON CreateRequest, which is a shell
 *   restore FOLDER      starts a guest from the snapshot whose machine file FOLDER/name names
 *   save FOLDER         takes a snapshot, and goes on
 *   grow MIB            offers the guest that much memory in all
 *   vcpu NUMBER         adds a vCPU
 *   sh COMMAND          has the shell run a command, and prints its output
 */
#include <stdio.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "guest/client.h"
#include "json/json.h"
#include "mounts/share.h"
#include "oci/spec.h"
#include "settings/settings.h"
#include "vm/snapshot/snapshot.h"

#define STDIN_PORT 2
#define END_MARK "<end>\n"

static struct vm_config config;
static struct vm *vm;
static struct agent_client *agent;
static int stdio_fds[2];
static uint8_t entropy[64];
static struct bh_err err;

static int check(int result)
{
	char tail[2048] = "";

	if (result >= 0)
		return result;
	if (vm)
		vm_log_tail(vm, tail, sizeof(tail));
	fprintf(stderr, "%s\n%s\n", err.text, tail);
	exit(EXIT_FAILURE);
}

static void connect_agent(void)
{
	bh_auto(bh_freep) char *extras = bh_format("%s/extras", config.image_dir);

	check(share_read_only(vm, extras, "/extras", &err));
	agent = agent_client_new(check(vm_connect_agent(vm, &err)), NULL);
}

static void connect_stdio(void)
{
	for (uint32_t i = 0; i < bh_countof(stdio_fds); i++)
		stdio_fds[i] = check(
			vm_connect_checked(vm, STDIN_PORT + i, AGENT__PORT__PORT_STDIO, &err));
}

static void boot(char **arguments)
{
	bh_auto(bh_message_freep) Agent__CreateRequest *create = NULL;
	Agent__SetupRequest setup = AGENT__SETUP_REQUEST__INIT;
	bh_auto(bh_buf_free) struct bh_buf json = { 0 };

	setup.entropy = (ProtobufCBinaryData){ sizeof(entropy), entropy };
	setup.has_savable = setup.savable = true;
	check(bh_read_file(AT_FDCWD, arguments[1], BH_MIB, &json, &err));
	check(json_decode(bh_buf_text(&json), json.size, &agent__create_request__descriptor, 0,
			  &create, &err));
	check(oci_spec_check(create->spec, &err));
	check(vm_launch(&config, &vm, &err));
	check(share_read_only(vm, arguments[0], create->root_share_path, &err));
	connect_agent();
	check(agent_setup(agent, &setup, AGENT_TIMEOUT_MS, &err));
	check(vm_confirm(vm, &err));
	connect_stdio();
	check(agent_create(agent, create, &err));
	check(agent_start(agent, create->container, &err));
}

static void restore(char **arguments)
{
	bh_auto(bh_closep) int dir_fd = open(arguments[0], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bh_auto(vm_snapshot_freep) struct vm_snapshot *snapshot = NULL;
	bh_auto(bh_message_freep) Agent__Attachment *attachment = NULL;
	Agent__AttachRequest attach = AGENT__ATTACH_REQUEST__INIT;
	bh_auto(bh_buf_free) struct bh_buf name = { 0 };

	check(bh_read_file(dir_fd, "name", BH_KIB, &name, &err));
	check(vm_snapshot_open(dir_fd, bh_buf_text(&name), &snapshot, &err));
	check(vm_restore(&config, snapshot, &vm, &err));
	check(vm_resume(vm, &err));
	connect_agent();
	attach.entropy = (ProtobufCBinaryData){ sizeof(entropy), entropy };
	attach.realtime_ns = bh_clock_ns(CLOCK_REALTIME);
	check(agent_attach(agent, &attach, &attachment, &err));
	connect_stdio();
}

static void save(char **arguments)
{
	bh_auto(vm_snapshot_files_free) struct vm_snapshot_files files = { 0 };
	bh_auto(bh_closep) int dir_fd = -1;

	check(bh_make_dirs(arguments[0], 0700, &err));
	dir_fd = open(arguments[0], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	check(agent_hold(agent, &err));
	check(vm_pause(vm, &err));
	check(vm_snapshot_save(vm, dir_fd, &(struct bh_buf){ 0 }, &files, &err));
	check(vm_resume(vm, &err));
	check(agent_release(agent, &err));
	check(bh_replace_file(dir_fd, "name", files.names[0], strlen(files.names[0]), 0600, &err));
}

static void grow(char **arguments)
{
	check(vm_grow_memory(vm, strtoull(arguments[0], NULL, 10) * BH_MIB, &err));
}

static void add_vcpu(char **arguments)
{
	check(vm_add_vcpu(vm, strtoul(arguments[0], NULL, 10), &err));
}

static void run_command(char **arguments)
{
	bh_auto(bh_buf_free) struct bh_buf output = { 0 };
	const char *end;

	dprintf(stdio_fds[0], "%s\nprintf '%s'\n", arguments[0], END_MARK);
	while (!(end = strstr(bh_buf_text(&output), END_MARK))) {
		ssize_t got = bh_read_some(stdio_fds[1], bh_buf_reserve(&output, BH_KIB), BH_KIB);

		if (got <= 0)
			check(bh_refuse(&err, EPIPE, "the shell has ended: %s",
					bh_buf_text(&output)));
		bh_buf_commit(&output, got);
	}
	bh_write_all(STDOUT_FILENO, output.data, end - bh_buf_text(&output));
}

static const struct step {
	const char *name;
	int argument_count;
	void (*take)(char **arguments);
} steps[] = {
	{ "boot", 2, boot }, { "restore", 1, restore }, { "save", 1, save },
	{ "grow", 1, grow }, { "vcpu", 1, add_vcpu },	{ "sh", 1, run_command },
};

int main(int argc, char **argv)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	enum vm_engine engine;

	check(settings_load(NULL, NULL, &settings, &err));
	check(settings_choose_engine(settings, &engine, &err));
	config = settings_vm_config(settings, engine);
	config.program_path =
		realpath(config.program_path, NULL); /* templates are known by these */
	config.image_dir = realpath(config.image_dir, NULL);
	config.savable = true;
	config.vcpus = 1;
	config.vcpus_max = 4;
	config.memory_bytes = 256 * BH_MIB;
	config.memory_max_bytes = BH_GIB;
	if (getrandom(entropy, sizeof(entropy), 0) < 0)
		return EXIT_FAILURE;
	for (int next = 1; next < argc;) {
		const struct step *step = steps;

		while (step < steps + bh_countof(steps) && !bh_streq(step->name, argv[next]))
			step++;
		if (step == steps + bh_countof(steps) || next + step->argument_count >= argc)
			check(bh_refuse(&err, EINVAL, "%s is no whole step", argv[next]));
		fprintf(stderr, "%s %s\n", step->name, argv[next + 1]);
		step->take(&argv[next + 1]);
		next += 1 + step->argument_count;
	}
	agent_client_free(agent);
	vm_free(vm);
	return EXIT_SUCCESS;
}
