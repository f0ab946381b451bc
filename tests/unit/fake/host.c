#include "fake/host.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "cgroup/cgroup.h"
#include "settings/programs.h"
#include "settings/settings.h"

#define TEST_LIMIT_S 120
#define TEXT_MAX (64 * BH_MIB)

static const char spec_json[] =
	"{'ociVersion': '1.0.2', 'root': {'path': 'rootfs'}, 'hostname': 'box', 'process': %s,"
	" 'linux': {'cgroupsPath': '%s', 'namespaces': [{'type': 'pid'}, {'type': 'network'},"
	"           {'type': 'ipc'}, {'type': 'uts'}, {'type': 'mount'}]}%s%s}";

static struct bh_err err;
static unsigned test_number;
static char folder[PATH_MAX];
static size_t threads_before, descriptors_before;
static char **strings;
static size_t string_count;

/* These two replace settings/programs.c: the installation is in the test's folder. */
int programs_find_prefix(char **out, struct bh_err *unused)
{
	*out = bh_strdup(folder);
	return 0;
}

int programs_find(const char *name, char **out, struct bh_err *unused)
{
	*out = bh_format("%s" PROGRAMS_LIBEXEC "/%s", folder, name);
	return 0;
}

static char *keep(char *text)
{
	strings = bh_realloc(strings, string_count + 1, sizeof(char *));
	return strings[string_count++] = text;
}

char *host_format(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = bh_vformat(format, args);
	va_end(args);
	return keep(text);
}

char *host_path(const char *name)
{
	return name[0] == '/' ? host_format("%s", name) : host_format("%s/%s", folder, name);
}

void host_write(const char *path, const char *text)
{
	assert_works(bh_replace_file(AT_FDCWD, host_path(path), keep(requote(text)), strlen(text),
				     0644, &err));
}

void host_write_script(const char *path, const char *commands)
{
	host_write(path, host_format("#!/bin/sh\n%s\n", commands));
	assert_int_equal(chmod(host_path(path), 0755), 0);
}

char *host_read(const char *path)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	assert_works(bh_read_file(AT_FDCWD, host_path(path), TEXT_MAX, &text, &err));
	return host_format("%s", bh_buf_text(&text));
}

bool host_exists(const char *path)
{
	return faccessat(AT_FDCWD, host_path(path), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

char *host_log(void)
{
	return host_read("log");
}

char *host_cgroup(void)
{
	return host_format("%s/%u", getenv("CGROUP"), test_number);
}

char *host_process_json(const char *script)
{
	bh_auto(bh_buf_free) struct bh_buf args = { 0 };
	char *rest = host_format("%s", script);

	for (const char *command; (command = strsep(&rest, ";"));)
		bh_buf_printf(&args, "%s'%s'", args.size ? ", " : "",
			      command + strspn(command, " "));
	return keep(requote(host_format("{'cwd': '/', 'user': {'uid': 0, 'gid': 0}, 'args': [%s]}",
					bh_buf_text(&args))));
}

char *host_bundle(const char *name, const char *script, const char *more)
{
	assert_works(bh_make_dirs(host_format("%s/rootfs", host_path(name)), 0755, &err));
	host_write(host_format("%s/config.json", name),
		   host_format(spec_json, host_process_json(script), host_cgroup(),
			       more ? ", " : "", more ?: ""));
	return host_path(name);
}

char *host_joining(const char *more)
{
	return host_format("%s%s'linux': {'cgroupsPath': '/unused'}", more ?: "", more ? ", " : "");
}

char *host_read_some(int fd, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	ssize_t got = 1;

	while (text.size < size && got > 0) {
		size_t wanted = bh_min(size - text.size, 64 * BH_KIB);

		got = bh_read_some(fd, bh_buf_reserve(&text, wanted), wanted);
		bh_buf_commit(&text, bh_max(got, 0));
	}
	return host_format("%s", bh_buf_text(&text));
}

char *host_read_all(int fd)
{
	return host_read_some(fd, TEXT_MAX);
}

static size_t count_entries(const char *path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, path);
	size_t count = 0;

	while (bh_next_entry(dir))
		count++;
	return count;
}

static void *do_nothing(void *unused)
{
	return NULL;
}

/* ThreadSanitizer starts a thread of its own along with our first. */
static void set_up_process(void)
{
	pthread_t thread;

	if (!getenv("SCRATCH") || !getenv("CGROUP"))
		fail_msg("%s", "run this test under hack/isolate");
	signal(SIGPIPE, SIG_IGN);
	assert_works(bh_thread_start(&thread, do_nothing, NULL, &err));
	pthread_join(thread, NULL);
	bh_log_config.fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
}

/* These two live in jails, where no sanitizer can work, so they come from the plain build. */
static void install_program(const char *name)
{
	char *path = host_format("%s/cmd/%s/%s", getenv("PLAIN_BUILD") ?: "", name, name);

	if (access(path, X_OK) < 0)
		fail_msg("%s is missing: run hack/build, and set PLAIN_BUILD to its folder", path);
	assert_int_equal(symlink(path, host_format("." PROGRAMS_LIBEXEC "/%s", name)), 0);
}

/* Nothing runs or reads the VM's files, which must only exist. */
static void install(void)
{
	assert_works(bh_make_dirs("." PROGRAMS_LIBEXEC, 0755, &err));
	install_program("bulkhead-gate");
	install_program("bulkhead-stand-in");
	assert_int_equal(symlink("/bin/false", "." PROGRAMS_LIBEXEC "/bulkhead-vm"), 0);
	host_write("vmlinux", "");
	host_write("initramfs", "");
	host_write(SETTINGS_PATH,
		   host_format("{'engine': 'qemu-tcg', 'qemu': '/bin/false', 'guest_image': '%s'}",
			       folder));
}

void host_begin(void)
{
	int log_fd;

	if (test_number++ == 0)
		set_up_process();
	alarm(TEST_LIMIT_S);
	snprintf(folder, sizeof(folder), "/run/test%u", test_number);
	assert_int_equal(mkdir(folder, 0755), 0);
	assert_int_equal(chdir(folder), 0);
	install();
	log_fd = open("log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	dup3(log_fd, bh_log_config.fd, O_CLOEXEC);
	close(log_fd);
	threads_before = count_entries("/proc/self/task");
	descriptors_before = count_entries("/proc/self/fd");
}

void host_end(void)
{
	char *cgroup = host_format("/sys/fs/cgroup%s%s", cgroup_is_unified() ? "" : "/memory",
				   host_cgroup());

	job_forget_all();
	fake_reset();
	await(count_entries("/proc/self/task") <= threads_before);
	assert_int_equal(count_entries("/proc/self/fd"), descriptors_before);
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
	assert_null(strstr(host_read("/proc/self/mountinfo"), folder));
	assert_int_equal(access(cgroup, F_OK), -1);
	while (string_count > 0)
		free(strings[--string_count]);
}
