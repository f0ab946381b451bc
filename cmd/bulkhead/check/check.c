#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/process.h"
#include "cgroup/cgroup.h"
#include "check/advice.h"
#include "check/parts.h"
#include "commands.h"
#include "policy/file.h"
#include "settings/settings.h"
#include "setup/builds.h"
#include "setup/clients.h"

struct check_args {
	bool full;
};

static bool verdict(bool good, const char *subject, const char *if_good, const char *if_bad)
{
	report_line(good ? "ok" : "MISSING", subject, "%s", good ? if_good : if_bad);
	return good;
}

static bool check_kernel(void)
{
	struct utsname host = { 0 };
	bool has_mount_api = mount_setattr(-1, "", 0, NULL, 0) == 0 || errno != ENOSYS;

	uname(&host);
	return verdict(has_mount_api, "host kernel", host.release,
		       "it lacks mount_setattr: boot Linux 5.12 or later");
}

static bool check_namespaces(void)
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = bh_clone((geteuid() ? CLONE_NEWUSER : 0) | CLONE_NEWNS | CLONE_NEWPID |
				     CLONE_NEWNET,
			     &pidfd);

	if (pid == 0)
		_exit(0);
	return verdict(
		pid > 0 && bh_process_reap(pidfd) == 0, "namespaces", "we may make them",
		"we may not make them: run as root, or turn on unprivileged user namespaces");
}

static bool check_files(const struct settings *settings)
{
	struct bh_err err;

	if (settings_check_files(settings, &err) == 0)
		return verdict(true, "guest image", settings->image_dir, NULL);
	bh_err_prepend(&err, "install bulkhead again, or mend \"guest_image\" in the settings");
	return verdict(false, "guest image", NULL, err.text);
}

static bool check_policy(const char *name)
{
	bh_auto(policy_freep) struct policy *policy = policy_new();
	struct bh_err err;
	bool good = policy_add_denials(policy, &err) == 0 &&
		    (!name || policy_add_installed(policy, name, &err) == 0);

	if (!good || policy_contents(policy)->n_layers > 0)
		verdict(good, "policy", name ?: POLICY_DENIALS_PATH, err.text);
	return good;
}

/*
 * Checks that Docker's builds run in guests. It prints nothing unless bulkhead is Docker's default
 * runtime.
 */
static bool check_docker_builds(void)
{
	bh_auto(setup_builds_free) struct setup_builds builds = { 0 };
	bh_auto(bh_buf_free) struct bh_buf settings = { 0 };
	struct bh_err err;

	if (bh_read_file(AT_FDCWD, SETUP_DOCKER_FILE, BH_MIB, &settings, &err) < 0 ||
	    setup_builds_plan(SETUP_DOCKER_FILE, bh_buf_text(&settings), &builds, &err) < 0 ||
	    !builds.script)
		return true;
	return verdict(setup_builds_check(&builds, SETUP_DOCKER_DROP_IN, &err) == 0, "docker build",
		       "its steps run in guests", err.text);
}

/*
 * Reports on tap devices. It is no failure to lack them, since containers without a network still
 * run.
 */
static void check_tap(void)
{
	bh_auto(bh_closep) int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	report_line(fd >= 0 ? "ok" : "no", "tap devices", "%s",
		    fd >= 0 ? "/dev/net/tun opens"
			    : "bridged networks need /dev/net/tun: modprobe tun");
}

static void check_engines(const struct settings *settings)
{
	for (enum vm_engine engine = VM_ENGINE_KVM; engine <= VM_ENGINE_QEMU_TCG; engine++) {
		struct bh_err err;
		bool usable = vm_engine_probe(engine, settings->file->qemu, &err) == 0;

		report_line(usable ? "ok" : "no", vm_engine_name(engine), "%s",
			    usable ? "available" : err.text);
	}
}

static void advise_on_kvm(void)
{
	bh_auto(bh_closep) int proc_fd = open("/proc/self", O_PATH | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf nx_huge_pages = { 0 };
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	bh_auto(bh_freep) char *command = NULL;
	struct utsname host;
	struct bh_err ignored;

	if (uname(&host) < 0 || bh_mounts_read(proc_fd, &mounts, &ignored) < 0)
		return;
	bh_read_file(AT_FDCWD, "/sys/module/kvm/parameters/nx_huge_pages", BH_KIB, &nx_huge_pages,
		     &ignored);
	command = advice_favordynmods(host.release, bh_buf_text(&nx_huge_pages), &mounts);
	if (command)
		report_line("advice", "cgroups",
			    "this kernel can delay each start by tens of ms. To avoid that, at a "
			    "small cost\nto every fork and exit, run after each boot: %s",
			    command);
}

static const char *reason(const struct settings *settings, enum vm_engine engine)
{
	if (settings->engine != VM_ENGINE_AUTO)
		return "it was asked for by name";
	if (engine == VM_ENGINE_KVM)
		return "KVM is usable";
	return "KVM is unusable and the settings allow emulation";
}

static int check_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	const struct check_args *args = call->args;
	struct selftest selftest = { args->full, call->operands };
	enum vm_engine engine;
	bool good = true;

	if (selftest_check_names(&selftest, err) < 0 ||
	    settings_load(call->globals->config, call->globals->engine, &settings, err) < 0)
		return bh_err_result(err);
	report_line("ok", "settings", "%s", settings->path ?: "the defaults");
	good &= check_policy(call->globals->policy ?: settings->policy);
	good &= check_kernel();
	good &= check_namespaces();
	good &= check_files(settings);
	good &= check_docker_builds();
	report_line("ok", "cgroups", "%s", cgroup_is_unified() ? "v2" : "v1");
	check_tap();
	check_engines(settings);

	if (settings_choose_engine(settings, &engine, err) < 0) {
		printf("\nengine: none, since %s\n", err->text);
		return 1;
	}
	if (engine != VM_ENGINE_QEMU_TCG)
		advise_on_kvm();
	printf("\nengine: %s, since %s\n", vm_engine_name(engine), reason(settings, engine));
	if (engine == VM_ENGINE_QEMU_TCG)
		puts("Emulation is slow, and QEMU does not promise that it is a security boundary: the jail around QEMU is.");
	if (!good)
		return 1;
	putchar('\n');
	return trial_run(&(struct trial){ call->globals, settings, engine }, selftest_run,
			 &selftest, err);
}

static const struct cli_option check_options[] = {
	CLI_FLAG("full", 0, struct check_args, full,
		 "also run the self-test, or the parts of it that are named, and print a report"),
	CLI_END,
};

const struct cli_command cmd_check = {
	.name = "check",
	.operands = "[PART...]",
	.summary = "say what this host lacks and which engine it will use, and try a container",
	.max_operands = CLI_ANY_NUMBER,
	.options = check_options,
	.args_size = sizeof(struct check_args),
	.run = check_run,
};
