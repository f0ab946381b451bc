#include "enforce/enforcer.h"

#include <limits.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/thread.h"
#include "enforce/restrict.h"
#include "oci/mount.h"
#include "oci/spec.h"
#include "policy/file.h"

struct warden {
	const struct settings *settings;
	struct policy *policy;
	struct audit *audit;
	char *annotation;	   /* the first container's */
	bool tenant_limits_memory; /* the only limit on memory is that of the annotation's policy */

	pthread_mutex_t lock;
	int refusals_fd; /* from the file server, once something is protected */
	pthread_t listener;
};

void warden_free(struct warden *warden)
{
	if (!warden)
		return;
	if (warden->refusals_fd >= 0) {
		shutdown(warden->refusals_fd, SHUT_RDWR);
		pthread_join(warden->listener, NULL);
		close(warden->refusals_fd);
	}
	audit_close(warden->audit);
	policy_free(warden->policy);
	free(warden->annotation);
	free(warden);
}

static int add_annotated(struct policy *policy, const char *name, struct bh_err *err)
{
	const Policy__Packed *contents = policy_contents(policy);
	const Policy__Layer *added;

	if (policy_add_installed(policy, name, err) < 0)
		return bh_err_result(err);
	added = contents->layers[contents->n_layers - 1];
	if (policy_file_allows_annotation(added->file))
		return 0;
	return bh_refuse(
		err, EINVAL,
		"the policy \"%s\" %s, so only the operator can choose it: use a runtime or RuntimeClass that names it, or open it to every tenant with \"allow_annotation\": true in %s",
		name, added->file->has_allow_annotation ? "forbids this" : "has secrets",
		added->origin);
}

static int gather(struct warden *warden, const struct warden_config *config, struct bh_err *err)
{
	const char *operators = warden->settings->policy, *tenants = warden->annotation;

	if (policy_add_denials(warden->policy, err) < 0 ||
	    (operators && policy_add_installed(warden->policy, operators, err) < 0))
		return bh_err_result(err);
	if (tenants && !bh_streq(tenants, operators)) {
		bool was_limited = policy_limits(warden->policy).memory_mib;

		if (add_annotated(warden->policy, tenants, err) < 0)
			return bh_wrap(err, "the annotation " POLICY_ANNOTATION);
		warden->tenant_limits_memory =
			!was_limited && policy_limits(warden->policy).memory_mib;
	}
	if (config->extra_policy)
		policy_add(warden->policy, POLICY__ROLE__COMMAND_LINE, config->extra_origin,
			   bh_message_copy(config->extra_policy));
	return policy_read_secrets(warden->policy, err);
}

int warden_new(const struct warden_config *config, struct warden **out, struct bh_err *err)
{
	bh_auto(warden_freep) struct warden *warden = bh_new(struct warden);

	warden->settings = config->settings;
	warden->refusals_fd = -1;
	pthread_mutex_init(&warden->lock, NULL);
	warden->policy = policy_new();
	warden->annotation = bh_strdup(config->annotation);
	if (gather(warden, config, err) < 0)
		return bh_err_own(err);
	if (policy_contents(warden->policy)->n_layers == 0)
		return 0;
	if (audit_open(warden->policy, config->id, config->notice_fd, &warden->audit, err) < 0)
		return bh_err_own(err);
	*out = bh_take(&warden);
	return 0;
}

const struct policy *warden_policy(const struct warden *warden)
{
	return warden ? warden->policy : NULL;
}

struct audit *warden_audit(const struct warden *warden)
{
	return warden ? warden->audit : NULL;
}

uint32_t warden_timeout_s(const struct warden *warden)
{
	return warden ? policy_limits(warden->policy).timeout_s : 0;
}

int warden_admit(const struct warden *warden, Oci__Spec *spec, struct bh_err *err)
{
	const char *asked = oci_annotation(spec, POLICY_ANNOTATION);

	if (asked && !(warden && (bh_streq(asked, warden->annotation) ||
				  bh_streq(asked, warden->settings->policy))))
		return bh_refuse(err, EINVAL,
				 "the annotation " POLICY_ANNOTATION
				 " must be set on the pod: its containers share one policy");
	if (!warden)
		return 0;
	if (policy_gates(warden->policy))
		confine_resolver_files(spec);
	/* The setting caps only containers without a limit, and the policy would give them one. */
	if (warden->tenant_limits_memory && warden->settings->file->has_default_memory_mib)
		confine_default_memory(&spec->linux_->resources,
				       warden->settings->file->default_memory_mib);
	confine_resources(warden->policy, &spec->linux_->resources, true);
	confine_environment(warden->policy, spec->process);
	return 0;
}

/* From "/N/root/work/file" to the path as the container knows it. */
static const char *in_container(const char *share_path)
{
	return bh_skip_prefix(share_path + strspn(share_path, "/0123456789"), "root") ?: share_path;
}

static void *listen_for_refusals(void *argument)
{
	const struct warden *warden = argument;
	char path[PATH_MAX];
	ssize_t size;

	while ((size = bh_receive(warden->refusals_fd, path, sizeof(path) - 1, NULL, 0)) > 0) {
		path[size] = '\0';
		audit_record(warden->audit,
			     &(struct audit_event){ AUDIT_WRITE_REFUSED, .path = in_container(path),
						    .reason = "protected by the policy" });
	}
	return NULL;
}

static int start_listening(struct warden *warden, struct vm *vm, struct bh_err *err)
{
	bh_guard(&warden->lock);

	if (warden->refusals_fd >= 0)
		return 0;
	warden->refusals_fd = vm_refusals(vm, err);
	if (warden->refusals_fd >= 0 &&
	    bh_thread_start(&warden->listener, listen_for_refusals, warden, err) == 0)
		return 0;
	bh_closep(&warden->refusals_fd);
	return bh_err_result(err);
}

/* Under a plain "ro", a later mount of the host's may be writable. Engines make "rro" private. */
static bool is_all_read_only(const Oci__Mount *mount)
{
	struct oci_mount_options options;
	struct bh_err err;

	return oci_mount_parse(mount, &options, &err) == 0 &&
	       (options.recursive_set & MOUNT_ATTR_RDONLY);
}

static int protect(struct warden *warden, struct vm *vm, const Agent__Mount *mount,
		   const char *folder, struct bh_err *err)
{
	bh_auto(confine_patterns_free) struct confine_patterns patterns =
		confine_patterns(warden->policy, folder, warden->settings->cache_dir);

	if (patterns.count == 0)
		return 0;
	if (start_listening(warden, vm, err) < 0 ||
	    vm_protect(vm, mount->share_path, folder ?: "/", (const char *const *)patterns.items,
		       patterns.count, err) < 0)
		return bh_wrap(err, "protect the files in %s", mount->spec->destination);
	return 0;
}

int warden_protect(struct warden *warden, struct vm *vm, const struct tree *tree,
		   struct bh_err *err)
{
	for (size_t i = 0; warden && i < tree->mount_count; i++) {
		const Agent__Mount *mount = tree->mounts[i].message;

		if (tree->mounts[i].host_folder && !is_all_read_only(mount->spec) &&
		    protect(warden, vm, mount, tree->mounts[i].host_path, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

void warden_unprotect(const struct warden *warden, struct vm *vm, const struct tree *tree)
{
	bh_auto(bh_freep) char *folder = bh_format("/%u", tree->number);
	struct bh_err ignored; /* the VM has ended */

	if (warden)
		vm_unprotect(vm, folder, &ignored);
}

Oci__Process *warden_admit_process(const struct warden *warden, const Oci__Process *process)
{
	Oci__Process *copy = bh_message_copy(process);

	if (warden)
		confine_environment(warden->policy, copy);
	return copy;
}

int warden_admit_update(const struct warden *warden, const Oci__Resources *changes,
			Oci__Resources **out, struct bh_err *err)
{
	const Oci__Cpu *cpu = changes->cpu;

	if (warden && policy_limits(warden->policy).cpu_millis && cpu &&
	    !cpu->quota != !cpu->period)
		return bh_refuse(err, EINVAL,
				 "the policy limits CPU: give the quota and the period together");
	*out = bh_message_copy(changes);
	if (warden)
		confine_resources(warden->policy, out, false);
	return 0;
}

void warden_note_decision(const struct warden *warden, const Gate__Event *decision)
{
	struct audit_event event = {
		.kind = decision->allowed ? AUDIT_CONNECT : AUDIT_CONNECT_REFUSED,
		.host = decision->name,
		.address = decision->address,
		.port = (uint16_t)decision->port,
		.reason = decision->reason,
	};

	if (decision->allowed && decision->kind != GATE__EVENT__KIND__CONNECT)
		return;
	if (decision->kind == GATE__EVENT__KIND__LOOKUP)
		event.kind = AUDIT_LOOKUP_REFUSED;
	audit_record(warden_audit(warden), &event);
}
