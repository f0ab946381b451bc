#include <sched.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/namespace.h"
#include "oci/id_map.h"
#include "oci/names.h"
#include "oci/seccomp.h"
#include "oci/spec.h"
#include "sandbox/internal.h"
#include "sandbox/uts.h"

/* Leaves out what is the host's business, or travels in another form. */
static Oci__Spec *copy_for_guest(const Oci__Spec *spec)
{
	Oci__Spec shallow = *spec;
	Oci__Linux linux_ = *spec->linux_;
	Oci__Hooks hooks = OCI__HOOKS__INIT;
	Oci__Root root = *spec->root;

	hooks.n_start_container = spec->hooks->n_start_container;
	hooks.start_container = spec->hooks->start_container;
	linux_.seccomp = NULL;
	linux_.resources = NULL;
	linux_.cgroups_path = NULL;
	root.path = NULL;
	shallow.hooks = &hooks;
	shallow.linux_ = &linux_;
	shallow.root = &root;
	shallow.n_mounts = 0;
	shallow.n_annotations = 0;
	return bh_message_copy(&shallow);
}

/* Whether a path names the namespace that a container was given, or the one of its host process. */
static bool has_namespace(const struct container *container, const Oci__Namespace *wanted)
{
	const Oci__Namespace *given = oci_find_namespace(container->spec, wanted->type);
	int flag = oci_value_of(oci_namespaces, wanted->type);
	char standin_path[64];

	if (given && given->path && namespace_same(given->path, wanted->path))
		return true;
	snprintf(standin_path, sizeof(standin_path), "/proc/%d/ns/%s", container->host_pid,
		 oci_name_of(oci_namespace_files, flag));
	return namespace_same(standin_path, wanted->path);
}

/* The number of another container in this guest that has the namespace, or 0. */
static uint32_t find_owner(struct sandbox *sandbox, const Oci__Namespace *wanted)
{
	bh_guard(&sandbox->lock);
	const struct container *other;

	DL_FOREACH(sandbox->containers, other)
		if (other->status != CONTAINER_CREATING && has_namespace(other, wanted))
			return other->number;
	return 0;
}

static void share_namespace(Agent__CreateRequest *request, const char *type, uint32_t owner)
{
	Agent__SharedNamespace *shared = bh_message_new(&agent__shared_namespace__descriptor);

	shared->type = bh_strdup(type);
	shared->container = owner;
	request->shared_namespaces = bh_realloc(request->shared_namespaces,
						request->n_shared_namespaces + 1, sizeof(void *));
	request->shared_namespaces[request->n_shared_namespaces++] = shared;
}

/*
 * A namespace outside the guest cannot be joined. Callers name one for IPC, UTS and cgroups in
 * ordinary use, so for those the container gets its own, with the same host and domain name.
 */
static int substitute_namespace(const Oci__Namespace *wanted, Oci__Spec *spec, struct bh_err *err)
{
	bool mapped = bh_streq(wanted->type, "user") && spec->linux_->n_uid_mappings > 0;

	if (bh_streq(wanted->type, "uts"))
		return uts_inherit_names(spec, err);
	if (bh_streq(wanted->type, "ipc") || bh_streq(wanted->type, "cgroup") || mapped)
		return 0;
	return bh_refuse(
		err, ENOTSUP,
		"linux.namespaces: the %s namespace %s is outside this virtual machine, and cannot be joined",
		wanted->type, wanted->path);
}

static int translate_namespaces(struct container *container, Agent__CreateRequest *request,
				struct bh_err *err)
{
	Oci__Spec *spec = request->spec;

	for (size_t i = 0; i < spec->linux_->n_namespaces; i++) {
		const Oci__Namespace *wanted = spec->linux_->namespaces[i];
		uint32_t owner;

		if (!wanted->path || bh_streq(wanted->type, "network"))
			continue;
		owner = bh_streq(wanted->type, "mount") ? 0
							: find_owner(container->sandbox, wanted);
		if (owner)
			share_namespace(request, wanted->type, owner);
		else if (substitute_namespace(wanted, spec, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

static int check_namespace(struct container *container, const Oci__Namespace *wanted,
			   struct bh_err *err)
{
	int type = oci_value_of(oci_namespaces, wanted->type);
	bh_auto(bh_closep) int fd = namespace_open(wanted->path, type, err);
	Oci__Linux *linux_ = container->spec->linux_;

	if (fd < 0)
		return fd;
	if (type != CLONE_NEWUSER || linux_->n_uid_mappings > 0 ||
	    find_owner(container->sandbox, wanted) || namespace_is(fd, "/proc/self/ns/user"))
		return 0;
	return oci_take_id_maps(fd, linux_, err);
}

int translate_check_namespaces(struct container *container, struct bh_err *err)
{
	const Oci__Linux *linux_ = container->spec->linux_;

	for (size_t i = 0; i < linux_->n_namespaces; i++) {
		const Oci__Namespace *wanted = linux_->namespaces[i];

		/* A member of a pod gets the guest's network, whatever has become of the path. */
		if (wanted->path && !bh_streq(wanted->type, "network") &&
		    check_namespace(container, wanted, err) < 0)
			return bh_blame_caller(err);
	}
	return 0;
}

/* A new UTS namespace starts with the host's name, as it would on the host. */
static void inherit_hostname(Oci__Spec *spec)
{
	const Oci__Namespace *uts = oci_find_namespace(spec, "uts");
	bool may_set = uts ? !uts->path : !oci_find_namespace(spec, "user");
	struct utsname host;

	if (!spec->hostname && may_set && uname(&host) == 0)
		spec->hostname = bh_strdup(host.nodename);
}

static int compile_seccomp(const struct container *container, Agent__CreateRequest *request,
			   struct bh_err *err)
{
	const Oci__Seccomp *profile = container->spec->linux_->seccomp;
	bh_auto(bh_freep) char *cache_dir =
		bh_format("%s/seccomp", container->sandbox->settings->cache_dir);
	bh_auto(bh_buf_free) struct bh_buf program = { 0 };
	uint32_t flags = 0;

	if (profile && oci_seccomp_compile(profile, cache_dir, &program, &flags, err) < 0)
		return bh_err_result(err);
	if (program.size == 0)
		return 0;
	request->seccomp = bh_message_new(&agent__seccomp__descriptor);
	request->seccomp->program = (ProtobufCBinaryData){ program.size, bh_take(&program.data) };
	request->seccomp->has_flags = true;
	request->seccomp->flags = flags;
	return 0;
}

int translate_spec(struct container *container, Agent__CreateRequest **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__CreateRequest *request =
		bh_message_new(&agent__create_request__descriptor);
	const struct tree *tree = container->tree;

	request->container = container->number;
	request->spec = copy_for_guest(container->spec);
	inherit_hostname(request->spec);
	request->root_share_path = bh_strdup(tree->root_share_path);
	request->mounts = bh_alloc(tree->mount_count, sizeof(void *));
	for (; request->n_mounts < tree->mount_count; request->n_mounts++)
		request->mounts[request->n_mounts] =
			bh_message_copy(tree->mounts[request->n_mounts].message);
	if (translate_namespaces(container, request, err) < 0 ||
	    compile_seccomp(container, request, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&request);
	return 0;
}
