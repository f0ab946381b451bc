#include "settings/settings.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/log.h"
#include "json/json.h"
#include "settings/programs.h"

#define SETTINGS_VERSION 1
#define VCPUS_MAX 254
#define BOOT_TIMEOUT_MAX_S 86400

void settings_free(struct settings *settings)
{
	if (!settings)
		return;
	bh_message_free(settings->file);
	free(settings->path);
	free(settings->libexec_dir);
	free(settings->vm_program);
	free(settings->image_dir);
	free(settings->cache_dir);
	free(settings->template_dir);
	free(settings->data_dir);
	free(settings);
}

/* Returns an environment variable, or NULL if it is unset or empty. */
static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static int check_range(const char *key, uint32_t value, uint32_t most, struct bh_err *err)
{
	if (value < 1 || value > most)
		return bh_refuse(err, EINVAL, "%s: %u is not from 1 to %u", key, value, most);
	return 0;
}

static int check_path(const char *key, const char *path, struct bh_err *err)
{
	if (path && path[0] != '/')
		return bh_refuse(err, EINVAL, "%s: \"%s\" is not an absolute path", key, path);
	return 0;
}

static int check_file(const Settings__File *file, enum vm_engine *engine, struct bh_err *err)
{
	if (file->version != SETTINGS_VERSION)
		return bh_refuse(err, EINVAL, "version: this release reads version %d, not %u",
				 SETTINGS_VERSION, file->version);
	if (vm_engine_parse(file->engine, engine, err) < 0)
		return bh_wrap(err, "engine");
	if (check_path("guest_image", file->guest_image, err) < 0 ||
	    check_path("qemu", file->qemu, err) < 0 ||
	    check_path("cache_dir", file->cache_dir, err) < 0 ||
	    check_path("data_dir", file->data_dir, err) < 0 ||
	    check_range("boot_timeout_s", file->boot_timeout_s, BOOT_TIMEOUT_MAX_S, err) < 0 ||
	    check_range("max_vcpus", file->max_vcpus, VCPUS_MAX, err) < 0)
		return bh_err_result(err);
	if (file->has_default_memory_mib)
		return check_range("default_memory_mib", file->default_memory_mib, UINT32_MAX, err);
	return 0;
}

static int load_file(struct settings *settings, const char *named_path, struct bh_err *err)
{
	static const char *const nullable[] = {
		"version",   "engine",	       "allow_emulation", "guest_image", "qemu",
		"cache_dir", "boot_timeout_s", "templates",	  "data_dir",	 NULL
	};
	const char *path = named_path ?: SETTINGS_PATH;
	int result =
		json_load_config(path, &settings__file__descriptor, nullable, &settings->file, err);
	struct stat link;

	/* A link whose target has gone does not mean that the operator wants the defaults. */
	if (result == -ENOENT && !named_path && lstat(path, &link) < 0) {
		settings->file = bh_message_new(&settings__file__descriptor);
		return 0;
	}
	if (result < 0)
		return result;
	settings->path = bh_strdup(path);
	if (check_file(settings->file, &settings->engine, err) < 0)
		return bh_wrap(err, "%s", path);
	return 0;
}

/*
 * Returns our folder in the system's, or else in the user's, as the XDG specification finds that.
 */
static char *default_dir(const char *system, const char *xdg_variable, const char *in_home)
{
	const char *home = variable("HOME"), *xdg = variable(xdg_variable);

	/* The root of a user namespace, as under rootless Podman, cannot write to /var. */
	if (geteuid() == 0 && (access(system, W_OK) == 0 || errno != EACCES))
		return bh_format("%s/bulkhead", system);
	if (xdg && xdg[0] == '/')
		return bh_format("%s/bulkhead", xdg);
	return home ? bh_format("%s/%s/bulkhead", home, in_home) : bh_format("%s/bulkhead", system);
}

static int find_files(struct settings *settings, struct bh_err *err)
{
	bh_auto(bh_freep) char *prefix = NULL;

	if (programs_find_prefix(&prefix, err) < 0)
		return bh_err_result(err);
	settings->libexec_dir = bh_format("%s" PROGRAMS_LIBEXEC, prefix);
	settings->vm_program = bh_format("%s/bulkhead-vm", settings->libexec_dir);
	settings->image_dir = bh_strdup(settings->file->guest_image)
				      ?: bh_format("%s/lib/bulkhead/guest", prefix);
	settings->cache_dir = bh_strdup(settings->file->cache_dir)
				      ?: default_dir("/var/cache", "XDG_CACHE_HOME", ".cache");
	settings->data_dir = bh_strdup(settings->file->data_dir)
				     ?: default_dir("/var/lib", "XDG_DATA_HOME", ".local/share");
	settings->template_dir = bh_format("%s/templates", settings->cache_dir);
	return 0;
}

int settings_load(const char *path, const char *engine, struct settings **out, struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = bh_new(struct settings);
	const char *engine_name = engine ?: variable("BULKHEAD_ENGINE");

	if (load_file(settings, path ?: variable("BULKHEAD_CONFIG"), err) < 0 ||
	    find_files(settings, err) < 0)
		return bh_err_result(err);
	if (engine_name && vm_engine_parse(engine_name, &settings->engine, err) < 0)
		return bh_wrap(err, engine ? "--engine" : "BULKHEAD_ENGINE");
	settings->policy = settings->file->policy;
	*out = bh_take(&settings);
	return 0;
}

void settings_set_policy(struct settings *settings, const char *name)
{
	free(settings->file->policy);
	settings->policy = settings->file->policy = bh_strdup(name);
}

int settings_choose_engine(const struct settings *settings, enum vm_engine *out, struct bh_err *err)
{
	enum vm_engine engine =
		settings->engine == VM_ENGINE_AUTO ? VM_ENGINE_KVM : settings->engine;
	int result = vm_engine_probe(engine, settings->file->qemu, err);

	if (result < 0 && settings->engine == VM_ENGINE_AUTO) {
		if (!settings->file->allow_emulation)
			return bh_refuse(
				err, ENODEV,
				"KVM is unusable (%s), and emulation is not allowed: to allow it, set \"allow_emulation\": true in %s",
				err->text, settings->path ?: SETTINGS_PATH);
		engine = VM_ENGINE_QEMU_TCG;
		result = vm_engine_probe(engine, settings->file->qemu, err);
	}
	if (result < 0)
		return bh_wrap(err, "engine %s", vm_engine_name(engine));
	*out = engine;
	return 0;
}

struct vm_config settings_vm_config(const struct settings *settings, enum vm_engine engine)
{
	const Settings__File *file = settings->file;

	return (struct vm_config){
		.engine = engine,
		.program_path = settings->vm_program,
		.qemu_path = file->qemu,
		.image_dir = settings->image_dir,
		.template_dir = file->templates ? settings->template_dir : NULL,
		.private_pages = !file->share_pages,
		.boot_timeout_ms = (int)file->boot_timeout_s * 1000,
		.debug = bh_log_config.level >= BH_LOG_DEBUG,
	};
}

int settings_check_files(const struct settings *settings, struct bh_err *err)
{
	static const char *const image_files[] = { "vmlinux", "initramfs" };

	if (access(settings->vm_program, X_OK) < 0)
		return bh_fail(err, errno, "%s", settings->vm_program);
	for (size_t i = 0; i < bh_countof(image_files); i++) {
		bh_auto(bh_freep) char *path =
			bh_format("%s/%s", settings->image_dir, image_files[i]);

		if (access(path, R_OK) < 0)
			return bh_fail(err, errno, "guest image: %s", path);
	}
	return 0;
}
