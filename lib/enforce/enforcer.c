#include "enforce/enforcer.h"

#include <limits.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "base/thread.h"
#include "enforce/restrict.h"
#include "oci/mount.h"
#include "oci/spec.h"
#include "policy/file.h"
#include "protocol/held.h"

struct enforcer {
	const struct settings *settings;
	struct policy *policy;
	struct audit *audit;
	char *annotation;	   /* the sandbox's */
	bool tenant_limits_memory; /* the only limit on memory is that of the annotation's policy */

	pthread_mutex_t lock;
	int refusals_fd; /* from the file server, once something is protected */
	pthread_t listener;
	struct bh_buf marks; /* holds the descriptors of mark_in_use */
};

void enforcer_end_holding(struct enforcer *enforcer)
{
	if (!enforcer)
		return;
	bh_guard(&enforcer->lock);
	for (size_t i = 0; i < enforcer->marks.size / sizeof(int); i++)
		close(((int *)enforcer->marks.data)[i]);
	bh_buf_free(&enforcer->marks);
}

void enforcer_free(struct enforcer *enforcer)
{
	if (!enforcer)
		return;
	if (enforcer->refusals_fd >= 0) {
		shutdown(enforcer->refusals_fd, SHUT_RDWR);
		pthread_join(enforcer->listener, NULL);
		close(enforcer->refusals_fd);
	}
	enforcer_end_holding(enforcer);
	audit_close(enforcer->audit);
	policy_free(enforcer->policy);
	free(enforcer->annotation);
	free(enforcer);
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
	return bh_refuse_as(
		err, BH_ERR_DENIED, EINVAL,
		"the policy \"%s\" %s, so only the operator can choose it: use a runtime or RuntimeClass that names it, or open it to every tenant with \"allow_annotation\": true in %s",
		name, added->file->has_allow_annotation ? "forbids this" : "has secrets",
		added->origin);
}

static int gather(struct enforcer *enforcer, const struct enforcer_config *config,
		  struct bh_err *err)
{
	const char *operators = enforcer->settings->policy, *tenants = enforcer->annotation;

	if (policy_add_denials(enforcer->policy, err) < 0 ||
	    (operators && policy_add_installed(enforcer->policy, operators, err) < 0))
		return bh_err_result(err);
	if (tenants && !bh_streq(tenants, operators)) {
		bool was_limited = policy_limits(enforcer->policy).memory_mib;

		if (add_annotated(enforcer->policy, tenants, err) < 0)
			return bh_wrap(err, "the annotation " POLICY_ANNOTATION);
		enforcer->tenant_limits_memory =
			!was_limited && policy_limits(enforcer->policy).memory_mib;
	}
	if (config->extra_policy)
		policy_add(enforcer->policy, POLICY__ROLE__COMMAND_LINE, config->extra_origin,
			   bh_message_copy(config->extra_policy));
	return policy_read_secrets(enforcer->policy, err);
}

/* It is made now, or a guest could make it, and fill it with records for the host to obey. */
static void hide_data_folder(struct enforcer *enforcer)
{
	struct bh_err ignored; /* then no guest can make it either */

	bh_make_dirs(enforcer->settings->data_dir, 0700, &ignored);
	policy_set_private_folder(enforcer->policy, enforcer->settings->data_dir);
}

int enforcer_new(const struct enforcer_config *config, struct enforcer **out, struct bh_err *err)
{
	bh_auto(enforcer_freep) struct enforcer *enforcer = bh_new(struct enforcer);

	enforcer->settings = config->settings;
	enforcer->refusals_fd = -1;
	pthread_mutex_init(&enforcer->lock, NULL);
	enforcer->policy = policy_new();
	enforcer->annotation = bh_strdup(config->annotation);
	if (gather(enforcer, config, err) < 0)
		return bh_err_result(err);
	if (policy_contents(enforcer->policy)->n_layers == 0)
		return 0;
	hide_data_folder(enforcer);
	if (audit_open(enforcer->policy, config->id, config->notice_fd, &enforcer->audit, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&enforcer);
	return 0;
}

const struct policy *enforcer_policy(const struct enforcer *enforcer)
{
	return enforcer ? enforcer->policy : NULL;
}

struct audit *enforcer_audit(const struct enforcer *enforcer)
{
	return enforcer ? enforcer->audit : NULL;
}

uint32_t enforcer_timeout_s(const struct enforcer *enforcer)
{
	return enforcer ? policy_limits(enforcer->policy).timeout_s : 0;
}

int enforcer_admit(const struct enforcer *enforcer, Oci__Spec *spec, struct bh_err *err)
{
	const char *asked = oci_annotation(spec, POLICY_ANNOTATION);

	if (asked && !(enforcer && (bh_streq(asked, enforcer->annotation) ||
				    bh_streq(asked, enforcer->settings->policy))))
		return bh_refuse(err, EINVAL,
				 "the annotation " POLICY_ANNOTATION
				 " must be set on the pod: its containers share one policy");
	if (!enforcer)
		return 0;
	if (policy_gates(enforcer->policy))
		restrict_resolver_files(spec);
	/* The setting caps only containers without a limit, and the policy would give them one. */
	if (enforcer->tenant_limits_memory && enforcer->settings->file->has_default_memory_mib)
		restrict_default_memory(&spec->linux_->resources,
					enforcer->settings->file->default_memory_mib);
	restrict_resources(enforcer->policy, &spec->linux_->resources, true);
	restrict_environment(enforcer->policy, spec->process);
	return 0;
}

/* Turns a path in the share, such as "/N/root/work/file", into the container's. */
static const char *in_container(const char *share_path)
{
	return bh_skip_prefix(share_path + strspn(share_path, "/0123456789"), "root") ?: share_path;
}

static void *listen_for_refusals(void *argument)
{
	const struct enforcer *enforcer = argument;
	char path[PATH_MAX];
	ssize_t size;

	while ((size = bh_receive(enforcer->refusals_fd, path, sizeof(path) - 1, NULL, 0)) > 0) {
		path[size] = '\0';
		audit_record(enforcer->audit,
			     &(struct audit_event){ AUDIT_WRITE_REFUSED, .path = in_container(path),
						    .reason = "protected by the policy" });
	}
	return NULL;
}

static int start_listening(struct enforcer *enforcer, struct vm *vm, struct bh_err *err)
{
	bh_guard(&enforcer->lock);

	if (enforcer->refusals_fd >= 0)
		return 0;
	enforcer->refusals_fd = vm_refusals(vm, err);
	if (enforcer->refusals_fd >= 0 &&
	    bh_thread_start(&enforcer->listener, listen_for_refusals, enforcer, err) == 0)
		return 0;
	bh_closep(&enforcer->refusals_fd);
	return bh_err_result(err);
}

/*
 * Whether a mount is read-only throughout. Under a plain "ro" a later mount of the host's may be
 * writable, but Docker and Podman make "rro" mounts private.
 */
static bool is_all_read_only(const Oci__Mount *mount)
{
	struct oci_mount_options options;
	struct bh_err err;

	return oci_mount_parse(mount, &options, &err) == 0 &&
	       (options.recursive_set & MOUNT_ATTR_RDONLY);
}

/* Shows `bulkhead review` that changes may still be added to a folder. */
static void mark_in_use(struct enforcer *enforcer, const char *folder)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = HELD_LOCK_OFFSET, .l_len = 1 };
	bh_auto(bh_closep) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bh_guard(&enforcer->lock);

	if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0)
		bh_buf_append(&enforcer->marks, &(int){ bh_take_fd(&fd) }, sizeof(fd));
}

static int protect(struct enforcer *enforcer, struct vm *vm, const Agent__Mount *mount,
		   const char *folder, struct bh_err *err)
{
	bh_auto(bh_message_freep) Policy__Tree *tree =
		restrict_tree(enforcer->policy, folder, !is_all_read_only(mount->spec),
			      enforcer->settings->cache_dir);

	if (tree->n_refused == 0 && !tree->held && !tree->hidden)
		return 0;
	tree->top = bh_strdup(mount->share_path);
	if (tree->held && folder)
		mark_in_use(enforcer, folder);
	if (start_listening(enforcer, vm, err) < 0 || vm_protect(vm, tree, err) < 0)
		return bh_wrap(err, "protect the files in %s", mount->spec->destination);
	return 0;
}

int enforcer_protect(struct enforcer *enforcer, struct vm *vm, const struct tree *tree,
		     struct bh_err *err)
{
	for (size_t i = 0; enforcer && i < tree->mount_count; i++) {
		const Agent__Mount *mount = tree->mounts[i].message;

		if (tree->mounts[i].host_folder &&
		    protect(enforcer, vm, mount, tree->mounts[i].host_path, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

void enforcer_unprotect(const struct enforcer *enforcer, struct vm *vm, const struct tree *tree)
{
	bh_auto(bh_freep) char *folder = bh_format("/%u", tree->number);
	struct bh_err ignored; /* the VM has ended */

	if (enforcer)
		vm_unprotect(vm, folder, &ignored);
}

Oci__Process *enforcer_admit_process(const struct enforcer *enforcer, const Oci__Process *process)
{
	Oci__Process *copy = bh_message_copy(process);

	if (enforcer)
		restrict_environment(enforcer->policy, copy);
	return copy;
}

int enforcer_admit_update(const struct enforcer *enforcer, const Oci__Resources *changes,
			  Oci__Resources **out, struct bh_err *err)
{
	const Oci__Cpu *cpu = changes->cpu;

	if (enforcer && policy_limits(enforcer->policy).cpu_millis && cpu &&
	    !cpu->quota != !cpu->period)
		return bh_refuse(err, EINVAL,
				 "the policy limits CPU: give the quota and the period together");
	*out = bh_message_copy(changes);
	if (enforcer)
		restrict_resources(enforcer->policy, out, false);
	return 0;
}

void enforcer_note_decision(const struct enforcer *enforcer, const Gate__Event *decision)
{
	struct audit_event event = {
		.kind = decision->allowed ? AUDIT_CONNECT : AUDIT_CONNECT_REFUSED,
		.host = decision->name,
		.address = decision->address,
		.port = (uint16_t)decision->port,
		.reason = decision->reason,
		.quiet = decision->kind == GATE__EVENT__KIND__CLOSED_PORT,
	};

	if (decision->allowed && decision->kind != GATE__EVENT__KIND__CONNECT)
		return;
	if (decision->kind == GATE__EVENT__KIND__LOOKUP)
		event.kind = AUDIT_LOOKUP_REFUSED;
	audit_record(enforcer_audit(enforcer), &event);
}
