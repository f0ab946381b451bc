#include "sandbox/checkpoint.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/namespace.h"
#include "checkpoint/folder.h"
#include "mounts/share.h"
#include "mounts/source.h"
#include "oci/spec.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

#define ROOT_CLAIM_OFFSET (INT64_C(1) << 62)
#define GUARD_INTERVAL_MS 100
#define OVERRUN_FACTOR 2
#define CLOSE_WAIT_MS 10000
#define CLOSE_RETRY_US 5000

/* An image as the guest sees it. */
struct showing {
	struct vm *vm;
	struct checkpoint_folder *image;
	char share_path[32];
	int mount_fd;
	struct resources *lender;
	int64_t lent_bytes;
};

struct restore {
	struct showing showing;
	char *work_path;
};

/* Keeps an eye on a draft while the guest writes it, and on the caller who waits for it. */
struct guard {
	struct container *container;
	const char *path;
	struct checkpoint_size limit;
	int caller_fd;
	struct bh_err objection; /* the first reason to give up, if its code is set */
	pthread_t thread;
	bool done; /* under the sandbox's lock */
};

/* Mounts can be cloned only from the host's namespace, and attached only in the VM's. */
static int mount_image(struct showing *showing, const struct checkpoint_folder *image,
		       const char *path, int host_namespace_fd, struct bh_err *err)
{
	uint64_t attributes =
		MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | (image->draft ? 0 : MOUNT_ATTR_RDONLY);
	bh_auto(bh_closep) int fd = source_clone(image->files_fd, "", false, attributes, err);
	bh_auto(bh_freep) char *parent_path = bh_format("%s/" CHECKPOINT_PARENT_NAME, path);

	if (fd < 0 || share_enter(showing->vm, err) < 0)
		return bh_err_result(err);
	if (move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    setns(host_namespace_fd, CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "mount %s", image->path);
	if (showing->mount_fd < 0)
		showing->mount_fd = bh_take_fd(&fd);
	return image->parent
		       ? mount_image(showing, image->parent, parent_path, host_namespace_fd, err)
		       : 0;
}

static int mount_images(void *argument, struct bh_err *err)
{
	bh_auto(bh_closep) int namespace_fd =
		open("/proc/thread-self/ns/mnt", O_RDONLY | O_CLOEXEC);
	struct showing *showing = argument;

	if (namespace_fd < 0 ||
	    mkdirat(vm_share_fd(showing->vm), showing->share_path + 1, 0700) < 0)
		return bh_fail(err, errno, "make a mount point");
	return mount_image(showing, showing->image, showing->share_path, namespace_fd, err);
}

static int show(struct showing *showing, struct sandbox *sandbox, struct bh_err *err)
{
	showing->vm = sandbox->vm;
	snprintf(showing->share_path, sizeof(showing->share_path), "/image%u",
		 sandbox_next_number(sandbox));
	if (namespace_run(mount_images, showing, err) < 0)
		return bh_wrap(err, "show the image to the guest");
	return 0;
}

static void showing_close(struct showing *showing)
{
	struct bh_err ignored; /* the cgroup may have gone with the container */

	if (showing->vm)
		share_remove_folder(showing->vm, showing->share_path);
	bh_closep(&showing->mount_fd);
	checkpoint_folder_close(showing->image);
	if (showing->lender)
		resources_lend_memory(showing->lender, -showing->lent_bytes, &ignored);
}

/*
 * The kernel refuses while any file is open for writing, so after this the guest can change
 * nothing. It closes files a moment after its processes do.
 */
static int forbid_writing(void *argument, struct bh_err *err)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	int64_t deadline_ms = bh_deadline_ms(CLOSE_WAIT_MS);
	const struct showing *showing = argument;

	if (share_enter(showing->vm, err) < 0)
		return bh_err_result(err);
	while (mount_setattr(showing->mount_fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) <
	       0) {
		if (errno != EBUSY || bh_left_ms(deadline_ms) == 0)
			return bh_fail(err, errno, "take the image from the guest");
		usleep(CLOSE_RETRY_US);
	}
	return 0;
}

static bool guard_sleep(struct guard *guard)
{
	int64_t deadline_ms = bh_deadline_ms(GUARD_INTERVAL_MS);
	struct sandbox *sandbox = guard->container->sandbox;
	bh_guard(&sandbox->lock);

	while (!guard->done && bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
		continue;
	return !guard->done;
}

static bool guard_objects(struct guard *guard, struct checkpoint_size size)
{
	struct bh_err *objection = &guard->objection;

	if (!objection->code && guard->caller_fd >= 0 &&
	    bh_wait_fd(guard->caller_fd, POLLIN, 0) > 0)
		bh_err_set(objection, ECANCELED, false, "the checkpoint was interrupted");
	return objection->code || checkpoint_folder_check_size(size, guard->limit, objection) < 0;
}

/* The answer does not matter: a guest that goes on writing is asked again, and then stopped. */
static void cancel_dump(struct container *container)
{
	struct bh_err ignored;

	agent_cancel_dump(container->sandbox->agent, container->number, &ignored);
}

static void *guard_run(void *argument)
{
	struct guard *guard = argument;
	struct checkpoint_size fatal = { OVERRUN_FACTOR * guard->limit.bytes,
					 OVERRUN_FACTOR * guard->limit.files };
	struct bh_err overrun;

	while (guard_sleep(guard)) {
		struct checkpoint_size size = checkpoint_folder_draft_size(guard->path);

		if (checkpoint_folder_check_size(size, fatal, &overrun) < 0) {
			bh_err_set(
				&guard->objection, EFBIG, false,
				"the guest wrote far more than a checkpoint may hold, and was stopped");
			bh_error("%s", guard->objection.text);
			vm_kill(guard->container->sandbox->vm);
			break;
		}
		if (guard_objects(guard, size))
			cancel_dump(guard->container);
	}
	return NULL;
}

/* An objection is the cause of whatever the guest has made of it, so it replaces that error. */
static int guard_stop(struct guard *guard, struct bh_err *err)
{
	struct sandbox *sandbox = guard->container->sandbox;

	pthread_mutex_lock(&sandbox->lock);
	guard->done = true;
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);
	pthread_join(guard->thread, NULL);
	if (!guard_objects(guard, checkpoint_folder_draft_size(guard->path)))
		return 0;
	*err = guard->objection;
	return bh_err_result(err);
}

/* Memory that processes share is stored for each of them, and deleted files are stored too. */
static struct checkpoint_size image_limit(struct sandbox *sandbox)
{
	return (struct checkpoint_size){ 4 * resources_guest_memory(sandbox->resources) + BH_GIB,
					 CHECKPOINT_FILES_MAX };
}

/* Until its commit, an image on a tmpfs counts against the VM's cgroup, which would kill the VM. */
static int make_room(struct showing *showing, struct sandbox *sandbox, struct bh_err *err)
{
	if (!showing->image->in_memory)
		return 0;
	showing->lent_bytes = (int64_t)image_limit(sandbox).bytes;
	if (resources_lend_memory(sandbox->resources, showing->lent_bytes, err) < 0)
		return bh_wrap(err, "%s is on a tmpfs, so choose a folder on a disk",
			       showing->image->path);
	showing->lender = sandbox->resources;
	return 0;
}

static void save_log(struct container *container, const char *work_path, const char *name)
{
	bh_auto(bh_freep) char *path = work_path ? bh_format("%s/%s", work_path, name) : NULL;
	bh_auto(bh_message_freep) Agent__CriuLog *log = NULL;
	struct bh_err err;

	if (agent_take_criu_log(container->sandbox->agent, container->number, &log, &err) < 0 ||
	    !path)
		return;
	if (bh_make_dirs(work_path, 0700, &err) < 0 ||
	    bh_replace_file(AT_FDCWD, path, log->text, strlen(log->text), 0600, &err) < 0)
		bh_warn("save criu's log: %s", err.text);
}

static int dump(struct container *container, const Checkpoint__Options *options,
		const struct showing *showing, struct bh_err *err)
{
	Agent__CriuFeatures none = AGENT__CRIU_FEATURES__INIT;
	Agent__DumpRequest request = AGENT__DUMP_REQUEST__INIT;
	Agent__Image image = AGENT__IMAGE__INIT;

	image.share_path = (char *)showing->share_path;
	image.features = options->features ?: &none;
	request.container = container->number;
	request.image = &image;
	request.id = showing->image->manifest->id;
	request.parent_id = showing->image->manifest->parent_id;
	request.pre_dump = options->pre_dump;
	request.leave_running = options->leave_running;
	return agent_dump(container->sandbox->agent, &request, err);
}

static int end_dump(struct container *container, bool stored, struct bh_err *err)
{
	return agent_end_dump(container->sandbox->agent, container->number, stored, err);
}

static void keep_connections(struct sandbox *sandbox)
{
	bh_guard(&sandbox->parts);

	if (sandbox->network)
		network_keep_connections(sandbox->network);
}

static int write_image(struct container *container, const Checkpoint__Options *options,
		       int caller_fd, struct showing *showing, struct bh_err *err)
{
	struct guard guard = { container, options->image_path, image_limit(container->sandbox),
			       caller_fd };
	struct bh_err late;
	int dumped, result;

	if (bh_thread_start(&guard.thread, guard_run, &guard, err) < 0)
		return bh_err_result(err);
	dumped = dump(container, options, showing, err);
	result = dumped ?: write_back_check(container, err);
	if (result == 0)
		result = namespace_run(forbid_writing, showing, err);
	if (result == 0 && !options->pre_dump && !options->leave_running)
		result = streams_flush(container, err);
	result = guard_stop(&guard, err) ?: result;
	if (result == 0)
		result = checkpoint_folder_commit(showing->image, guard.limit, err);
	save_log(container, options->work_path, "dump.log"); /* the guest may end with the dump */
	if (result == 0 && !options->pre_dump && !options->leave_running && options->features &&
	    options->features->tcp_established)
		keep_connections(container->sandbox);
	if (dumped == 0 && !options->pre_dump && end_dump(container, result == 0, &late) < 0 &&
	    result == 0 && container_status(container) != CONTAINER_STOPPED) {
		*err = late;
		return bh_wrap(err, "after the image was stored");
	}
	return result;
}

static Checkpoint__Pids pids_of(const Oci__Spec *spec)
{
	const Oci__Namespace *pids = oci_find_namespace(spec, "pid");

	return !pids	    ? CHECKPOINT__PIDS__GUEST
	       : pids->path ? CHECKPOINT__PIDS__POD
			    : CHECKPOINT__PIDS__OWN;
}

static void print_mappings(const char *kind, Oci__IdMapping *const *mappings, size_t count,
			   struct bh_buf *out)
{
	for (size_t i = 0; i < count; i++)
		bh_buf_printf(out, "%s%s %u:%u:%u", out->size ? ", " : "", kind,
			      mappings[i]->container_id, mappings[i]->host_id, mappings[i]->size);
}

/* NULL without a user namespace. The caller frees it. */
static char *id_mappings_of(const Oci__Spec *spec)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (!oci_find_namespace(spec, "user"))
		return NULL;
	print_mappings("uid", spec->linux_->uid_mappings, spec->linux_->n_uid_mappings, &text);
	print_mappings("gid", spec->linux_->gid_mappings, spec->linux_->n_gid_mappings, &text);
	return bh_strdup(bh_buf_text(&text));
}

/* criu makes these as they were, while execs and the caller would go by the spec. */
static int check_namespaces(const Oci__Spec *spec, const Checkpoint__Manifest *manifest,
			    struct bh_err *err)
{
	static const char *const pids[] = {
		[CHECKPOINT__PIDS__OWN] = "a pid namespace of its own",
		[CHECKPOINT__PIDS__POD] = "the pid namespace of its pod",
		[CHECKPOINT__PIDS__GUEST] = "no pid namespace",
	};
	bh_auto(bh_freep) char *mappings = id_mappings_of(spec);

	if (pids_of(spec) != manifest->pids)
		return bh_refuse(err, EINVAL, "the container must have %s, as at the checkpoint",
				 pids[manifest->pids]);
	if (mappings && !manifest->id_mappings)
		return bh_refuse(err, EINVAL,
				 "the container must have no user namespace, as at the checkpoint");
	if (manifest->id_mappings && !bh_streq(mappings, manifest->id_mappings))
		return bh_refuse(
			err, EINVAL,
			"the container must have a user namespace with %s, as at the checkpoint",
			manifest->id_mappings);
	return 0;
}

static const Policy__Packed *policies_of(const struct container *container)
{
	static const Policy__Packed none = POLICY__PACKED__INIT;
	const struct policy *policy = enforcer_policy(container->sandbox->enforcer);

	return policy ? policy_contents(policy) : &none;
}

/* The administrator's belongs to the host, and holds there in any case. */
static void record_policies(const struct container *container, Checkpoint__Manifest *manifest)
{
	const Policy__Packed *policies = policies_of(container);

	manifest->policies = bh_alloc(policies->n_layers + 1, sizeof(char *));
	for (size_t i = 0; i < policies->n_layers; i++)
		if (policies->layers[i]->role != POLICY__ROLE__ADMINISTRATOR)
			manifest->policies[manifest->n_policies++] =
				bh_strdup(policies->layers[i]->origin);
}

static bool has_policy(const struct container *container, const char *origin)
{
	const Policy__Packed *policies = policies_of(container);

	for (size_t i = 0; i < policies->n_layers; i++)
		if (bh_streq(policies->layers[i]->origin, origin))
			return true;
	return false;
}

int container_checkpoint(struct container *container, const Checkpoint__Options *options,
			 int caller_fd, struct bh_err *err)
{
	bh_guard(&container->operation);
	bh_auto(showing_close) struct showing showing = { .mount_fd = -1 };
	enum container_status status = container_status(container);
	Checkpoint__Manifest *manifest;

	if (status == CONTAINER_PAUSED)
		status = container->status_before_pause;
	if (status != CONTAINER_RUNNING)
		return bh_refuse(err, EBUSY, "container cannot be checkpointed in %s state",
				 container_status_name(status));
	if (container->annex)
		return bh_refuse(err, ENOTSUP, ANNEX_CHECKPOINT_TEXT);
	if (checkpoint_folder_draft(options->image_path, options->parent_path, &showing.image,
				    err) < 0 ||
	    make_room(&showing, container->sandbox, err) < 0 ||
	    show(&showing, container->sandbox, err) < 0)
		return bh_err_result(err);
	manifest = showing.image->manifest;
	manifest->has_pre_dump = manifest->pre_dump = options->pre_dump;
	manifest->has_terminal = manifest->terminal = container->spec->process->terminal;
	manifest->has_pids = true;
	manifest->pids = pids_of(container->spec);
	manifest->id_mappings = id_mappings_of(container->spec);
	manifest->features = bh_message_copy(options->features);
	record_policies(container, manifest);
	return write_image(container, options, caller_fd, &showing, err);
}

static int check_restorable(const struct container *container,
			    const struct checkpoint_folder *image, struct bh_err *err)
{
	if (image->manifest->pre_dump)
		return bh_refuse(err, EINVAL,
				 "%s holds a pre-dump, which cannot be restored by itself",
				 image->path);
	if (image->manifest->terminal != container->spec->process->terminal)
		return bh_refuse(err, EINVAL,
				 "process.terminal must be %s, as it was at the checkpoint",
				 image->manifest->terminal ? "true" : "false");
	for (size_t i = 0; i < image->manifest->n_policies; i++)
		if (!has_policy(container, image->manifest->policies[i]))
			return bh_refuse(err, EPERM,
					 "the checkpoint was made under %s, and needs it again",
					 image->manifest->policies[i]);
	return check_namespaces(container->spec, image->manifest, err);
}

/*
 * Refuses a writable root that another restore of the same checkpoint has, until that is deleted. A
 * folder can have only read locks, so each restore takes one on a byte that the checkpoint's id
 * chooses, and then looks for another's.
 */
static int claim_root(struct container *container, const char *bundle, uint64_t id,
		      struct bh_err *err)
{
	const Oci__Root *root = container->spec->root;
	struct flock claim = { .l_type = F_RDLCK,
			       .l_start = ROOT_CLAIM_OFFSET + (int64_t)(id >> 3),
			       .l_len = 1 };
	bh_auto(bh_closep) int bundle_fd = open(bundle, O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int fd =
		openat(bundle_fd, root->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (root->readonly || fd < 0 || fcntl(fd, F_OFD_SETLK, &claim) < 0)
		return 0;
	claim.l_type = F_WRLCK;
	if (fcntl(fd, F_OFD_GETLK, &claim) == 0 && claim.l_type != F_UNLCK)
		return bh_refuse(
			err, EBUSY,
			"another restored container writes to the root %s: give each restore a "
			"copy of it, make it read-only, or use bulkhead sandbox fork",
			root->path);
	container->root_claim_fd = bh_take_fd(&fd);
	return 0;
}

int restore_begin(struct container *container, const char *bundle,
		  const Checkpoint__Options *options, Agent__CreateRequest *request,
		  struct restore **out, struct bh_err *err)
{
	bh_auto(showing_close) struct showing showing = { .mount_fd = -1 };

	if (checkpoint_folder_open(options->image_path, true, &showing.image, err) < 0 ||
	    check_restorable(container, showing.image, err) < 0 ||
	    claim_root(container, bundle, showing.image->manifest->id, err) < 0 ||
	    show(&showing, container->sandbox, err) < 0)
		return bh_err_result(err);
	request->restore = bh_message_new(&agent__image__descriptor);
	request->restore->share_path = bh_strdup(showing.share_path);
	request->restore->features =
		bh_message_copy(options->features ?: showing.image->manifest->features)
			?: bh_message_new(&agent__criu_features__descriptor);
	*out = bh_new(struct restore);
	**out = (struct restore){ showing, bh_strdup(options->work_path) };
	showing = (struct showing){ .mount_fd = -1 };
	return 0;
}

void restore_end(struct container *container, struct restore *restore, bool attempted)
{
	if (!restore)
		return;
	if (attempted)
		save_log(container, restore->work_path, "restore.log");
	showing_close(&restore->showing);
	free(restore->work_path);
	free(restore);
}
