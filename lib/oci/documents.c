#include "oci/documents.h"

#include <seccomp.h>

#include "base/alloc.h"
#include "json/json.h"
#include "oci/arch.h"
#include "oci/mount.h"
#include "oci/seccomp.h"
#include "oci/spec.h"

/* Writes an array of the words in a list that spaces separate. */
static void put_words(struct json_writer *w, const char *key, const char *list)
{
	bh_auto(bh_freep) char *copy = bh_strdup(list);
	char *rest = copy, *word;

	json_open_array(w, key);
	while ((word = strsep(&rest, " ")))
		json_put_string(w, NULL, word);
	json_close_array(w);
}

static void put_names(struct json_writer *w, const char *key, const struct oci_name *table)
{
	json_open_array(w, key);
	for (; table->name; table++)
		json_put_string(w, NULL, table->name);
	json_close_array(w);
}

static void put_disabled(struct json_writer *w, const char *key)
{
	json_open_object(w, key);
	json_put_bool(w, "enabled", false);
	json_close_object(w);
}

static void put_mount_options(struct json_writer *w)
{
	const char *name;

	json_open_array(w, "mountOptions");
	for (size_t i = 0; (name = oci_mount_option_name(i)); i++)
		json_put_string(w, NULL, name);
	json_close_array(w);
}

static void put_seccomp_features(struct json_writer *w)
{
	json_open_object(w, "seccomp");
	json_put_bool(w, "enabled", true);
	put_names(w, "actions", oci_seccomp_actions);
	put_names(w, "operators", oci_seccomp_operators);
	put_words(w, "archs", oci_seccomp_architectures);
	put_names(w, "knownFlags", oci_seccomp_flags);
	put_names(w, "supportedFlags", oci_seccomp_flags);
	json_close_object(w);
}

static void put_linux_features(struct json_writer *w)
{
	json_open_object(w, "linux");
	put_names(w, "namespaces", oci_namespaces);
	put_names(w, "capabilities", oci_capabilities);
	json_open_object(w, "cgroup");
	json_put_bool(w, "v1", true);
	json_put_bool(w, "v2", true);
	json_put_bool(w, "systemd", true);
	json_put_bool(w, "systemdUser", true);
	json_put_bool(w, "rdma", false);
	json_close_object(w);
	put_seccomp_features(w);
	json_open_object(w, "memoryPolicy");
	put_names(w, "modes", oci_memory_policy_modes);
	put_names(w, "flags", oci_memory_policy_flags);
	json_close_object(w);
	put_disabled(w, "apparmor");
	put_disabled(w, "selinux");
	put_disabled(w, "intelRdt");
	put_disabled(w, "netDevices");
	json_open_object(w, "mountExtensions");
	json_open_object(w, "idmap");
	json_put_bool(w, "enabled", true);
	json_close_object(w);
	json_close_object(w);
	json_close_object(w);
}

char *oci_features_json(unsigned flags)
{
	const struct scmp_version *library = seccomp_version();
	bh_auto(bh_freep) char *version =
		bh_format("%u.%u.%u", library->major, library->minor, library->micro);
	struct json_writer *w = json_writer_new(flags);

	json_open_object(w, NULL);
	json_put_string(w, "ociVersionMin", "1.0.0");
	json_put_string(w, "ociVersionMax", OCI_VERSION);
	put_words(w, "hooks",
		  "prestart createRuntime createContainer startContainer poststart poststop");
	put_mount_options(w);
	put_linux_features(w);
	json_open_object(w, "annotations");
	json_put_string(w, "io.bulkhead.version", BULKHEAD_VERSION);
	json_put_string(w, "io.github.seccomp.libseccomp.version", version);
	json_close_object(w);
	json_close_object(w);
	return json_writer_finish(w);
}

static void put_example_process(struct json_writer *w)
{
	static const char capabilities[] = "CAP_AUDIT_WRITE CAP_KILL CAP_NET_BIND_SERVICE";

	json_open_object(w, "process");
	json_put_bool(w, "terminal", true);
	json_open_object(w, "user");
	json_put_int(w, "uid", 0);
	json_put_int(w, "gid", 0);
	json_close_object(w);
	put_words(w, "args", "sh");
	put_words(w, "env",
		  "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin TERM=xterm");
	json_put_string(w, "cwd", "/");
	json_open_object(w, "capabilities");
	put_words(w, "bounding", capabilities);
	put_words(w, "effective", capabilities);
	put_words(w, "permitted", capabilities);
	json_close_object(w);
	json_open_array(w, "rlimits");
	json_open_object(w, NULL);
	json_put_string(w, "type", "RLIMIT_NOFILE");
	json_put_int(w, "hard", 1024);
	json_put_int(w, "soft", 1024);
	json_close_object(w);
	json_close_array(w);
	json_put_bool(w, "noNewPrivileges", true);
	json_close_object(w);
}

static void put_mount(struct json_writer *w, const char *destination, const char *type,
		      const char *source, const char *options)
{
	json_open_object(w, NULL);
	json_put_string(w, "destination", destination);
	json_put_string(w, "type", type);
	json_put_string(w, "source", source);
	if (options)
		put_words(w, "options", options);
	json_close_object(w);
}

#define PTS_OPTIONS "nosuid noexec newinstance ptmxmode=0666 mode=0620"

static void put_example_mounts(struct json_writer *w, bool rootless)
{
	json_open_array(w, "mounts");
	put_mount(w, "/proc", "proc", "proc", NULL);
	put_mount(w, "/dev", "tmpfs", "tmpfs", "nosuid strictatime mode=755 size=65536k");
	put_mount(w, "/dev/pts", "devpts", "devpts", rootless ? PTS_OPTIONS : PTS_OPTIONS " gid=5");
	put_mount(w, "/dev/shm", "tmpfs", "shm", "nosuid noexec nodev mode=1777 size=65536k");
	put_mount(w, "/dev/mqueue", "mqueue", "mqueue", "nosuid noexec nodev");
	if (rootless)
		put_mount(w, "/sys", "none", "/sys", "rbind nosuid noexec nodev ro");
	else
		put_mount(w, "/sys", "sysfs", "sysfs", "nosuid noexec nodev ro");
	put_mount(w, "/sys/fs/cgroup", "cgroup", "cgroup", "nosuid noexec nodev relatime ro");
	json_close_array(w);
}

static void put_root_mapping(struct json_writer *w, const char *key, uint32_t host_id)
{
	json_open_array(w, key);
	json_open_object(w, NULL);
	json_put_uint(w, "containerID", 0);
	json_put_uint(w, "hostID", host_id);
	json_put_uint(w, "size", 1);
	json_close_object(w);
	json_close_array(w);
}

static void put_no_devices(struct json_writer *w)
{
	json_open_object(w, "resources");
	json_open_array(w, "devices");
	json_open_object(w, NULL);
	json_put_bool(w, "allow", false);
	json_put_string(w, "access", "rwm");
	json_close_object(w);
	json_close_array(w);
	json_close_object(w);
}

static void put_example_linux(struct json_writer *w, bool rootless)
{
	const char *namespaces[] = { "pid",   rootless ? "user" : "network", "ipc", "uts", "mount",
				     "cgroup" };

	json_open_object(w, "linux");
	if (rootless) {
		put_root_mapping(w, "uidMappings", geteuid());
		put_root_mapping(w, "gidMappings", getegid());
	} else {
		put_no_devices(w);
	}
	json_open_array(w, "namespaces");
	for (size_t i = 0; i < bh_countof(namespaces); i++) {
		json_open_object(w, NULL);
		json_put_string(w, "type", namespaces[i]);
		json_close_object(w);
	}
	json_close_array(w);
	put_words(w, "maskedPaths",
		  "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats "
		  "/proc/timer_list /proc/timer_stats /proc/sched_debug /sys/firmware /proc/scsi");
	put_words(w, "readonlyPaths", "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger");
	json_close_object(w);
}

char *oci_example_json(bool rootless)
{
	struct json_writer *w = json_writer_new(JSON_PRETTY);

	json_open_object(w, NULL);
	json_put_string(w, "ociVersion", OCI_VERSION);
	put_example_process(w);
	json_open_object(w, "root");
	json_put_string(w, "path", "rootfs");
	json_put_bool(w, "readonly", true);
	json_close_object(w);
	json_put_string(w, "hostname", "bulkhead");
	put_example_mounts(w, rootless);
	put_example_linux(w, rootless);
	json_close_object(w);
	return json_writer_finish(w);
}
