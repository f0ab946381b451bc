#include "oci/spec.h"

#include <limits.h>

#include "base/alloc.h"
#include "json/json.h"
#include "oci/check.h"
#include "oci/mount.h"

static int check_platform(const Oci__Spec *spec, struct bh_err *err)
{
	const char *foreign = spec->windows   ? "windows"
			      : spec->solaris ? "solaris"
			      : spec->zos     ? "zos"
			      : spec->freebsd ? "freebsd"
					      : NULL;

	if (spec->oci_version && strtoul(spec->oci_version, NULL, 10) > 1)
		return bh_refuse(err, ENOTSUP,
				 "ociVersion %.32s is not supported: the newest is %s",
				 spec->oci_version, OCI_VERSION);
	if (foreign)
		return unsupported(foreign, "containers run on Linux", err);
	if (spec->vm)
		return unsupported("vm", "the host's settings choose the hypervisor and kernel",
				   err);
	return 0;
}

static int check_uts_name(const Oci__Spec *spec, char **name, const char *field, struct bh_err *err)
{
	drop_if_empty(name);
	if (!*name)
		return 0;
	if (!oci_find_namespace(spec, "uts"))
		return bh_refuse(err, EINVAL, "unable to set %s without a private UTS namespace",
				 field);
	if (strlen(*name) > HOST_NAME_MAX)
		return bh_refuse(err, EINVAL, "%s: longer than %d bytes", field, HOST_NAME_MAX);
	return 0;
}

/* Checks an idmapped mount. One with no mappings of its own is given the container's. */
static int check_idmap(const Oci__Linux *l, Oci__Mount *mount, bool bind, struct bh_err *err)
{
	if (!bind)
		return unsupported("idmap on a mount other than a bind",
				   "only the host's files are mapped", err);
	if (!mount->n_uid_mappings && !mount->n_gid_mappings) {
		free(mount->uid_mappings);
		free(mount->gid_mappings);
		mount->uid_mappings = bh_message_copy_list(l->uid_mappings, l->n_uid_mappings,
							   &mount->n_uid_mappings);
		mount->gid_mappings = bh_message_copy_list(l->gid_mappings, l->n_gid_mappings,
							   &mount->n_gid_mappings);
	}
	if (!mount->n_uid_mappings || !mount->n_gid_mappings)
		return bh_refuse(
			err, EINVAL,
			"idmap needs both uidMappings and gidMappings, of the mount or of the container");
	return 0;
}

static int check_mount(const Oci__Linux *section, Oci__Mount *mount, struct bh_err *err)
{
	struct oci_mount_options options;

	if (!mount->destination || !*mount->destination)
		return bh_refuse(err, EINVAL, "destination must not be empty");
	if (!is_absolute(mount->destination)) {
		bh_auto(bh_freep) char *relative = mount->destination;

		mount->destination = bh_format("/%s", relative);
	}
	if (strlen(mount->destination) >= PATH_MAX)
		return bh_fail(err, ENAMETOOLONG, "destination");
	if (oci_mount_parse(mount, &options, err) < 0)
		return bh_err_result(err);
	if (options.bind && (!mount->source || !*mount->source))
		return bh_refuse(err, EINVAL, "a bind mount needs a source");
	return options.idmap ? check_idmap(section, mount, options.bind, err) : 0;
}

static int check_hook_list(Oci__Hook **hooks, size_t count, const char *name, struct bh_err *err)
{
	for (size_t i = 0; i < count; i++) {
		if (!hooks[i]->path || !*hooks[i]->path)
			return bh_refuse(err, EINVAL, "hooks.%s[%zu]: path must not be empty", name,
					 i);
		if (hooks[i]->has_timeout &&
		    check_range(hooks[i]->timeout, 1, INT32_MAX, "timeout", err) < 0)
			return bh_wrap(err, "hooks.%s[%zu]", name, i);
	}
	return 0;
}

static int check_hooks(const Oci__Hooks *h, struct bh_err *err)
{
	if (check_hook_list(h->prestart, h->n_prestart, "prestart", err) < 0 ||
	    check_hook_list(h->create_runtime, h->n_create_runtime, "createRuntime", err) < 0 ||
	    check_hook_list(h->create_container, h->n_create_container, "createContainer", err) <
		    0 ||
	    check_hook_list(h->start_container, h->n_start_container, "startContainer", err) < 0 ||
	    check_hook_list(h->poststart, h->n_poststart, "poststart", err) < 0 ||
	    check_hook_list(h->poststop, h->n_poststop, "poststop", err) < 0)
		return bh_err_result(err);
	return 0;
}

int oci_spec_check(Oci__Spec *spec, struct bh_err *err)
{
	if (check_platform(spec, err) < 0)
		return bh_err_result(err);
	if (!spec->process)
		return bh_refuse(err, EINVAL, "process property must not be empty");
	if (!spec->root || !spec->root->path || !*spec->root->path)
		return bh_refuse(err, EINVAL, "root must be specified, with a path");
	if (!spec->linux_)
		spec->linux_ = bh_message_new(&oci__linux__descriptor);
	if (!spec->hooks)
		spec->hooks = bh_message_new(&oci__hooks__descriptor);
	for (size_t i = 0; i < spec->n_mounts; i++)
		if (check_mount(spec->linux_, spec->mounts[i], err) < 0)
			return bh_wrap(err, "mounts[%zu]", i);
	if (oci_process_check(spec->process, err) < 0 || oci_linux_check(spec, err) < 0 ||
	    check_uts_name(spec, &spec->hostname, "hostname", err) < 0 ||
	    check_uts_name(spec, &spec->domainname, "domainname", err) < 0)
		return bh_err_result(err);
	return check_hooks(spec->hooks, err);
}

int oci_spec_load(int bundle_fd, Oci__Spec **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	int result = json_load(bundle_fd, "config.json", &oci__spec__descriptor, 0, &spec, err);

	if (result == -ENOENT)
		return bh_refuse(err, ENOENT, "JSON specification file config.json not found");
	if (result < 0)
		return result;
	if (oci_spec_check(spec, err) < 0)
		return bh_wrap(err, "config.json");
	*out = bh_take(&spec);
	return 0;
}

/* Loads a file named on the command line, which may be a pipe, as from the shell's <(...). */
static int load_argument(const char *path, const ProtobufCMessageDescriptor *descriptor, void *out,
			 struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	return json_load_fd(fd, path, descriptor, 0, out, err);
}

int oci_process_load(const char *path, Oci__Process **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Process *process = NULL;

	if (load_argument(path, &oci__process__descriptor, &process, err) < 0)
		return bh_err_result(err);
	if (oci_process_check(process, err) < 0)
		return bh_wrap(err, "%s", path);
	*out = bh_take(&process);
	return 0;
}

int oci_resources_load(const char *path, Oci__Resources **out, struct bh_err *err)
{
	const ProtobufCMessageDescriptor *descriptor = &oci__resources__descriptor;
	bh_auto(bh_message_freep) Oci__Resources *resources = NULL;
	bool piped = bh_streq(path, "-");
	int result = piped ? json_load_fd(STDIN_FILENO, "stdin", descriptor, 0, &resources, err)
			   : load_argument(path, descriptor, &resources, err);

	if (result < 0)
		return result;
	if (oci_resources_check(resources, err) < 0)
		return bh_wrap(err, "%s", piped ? "stdin" : path);
	*out = bh_take(&resources);
	return 0;
}
