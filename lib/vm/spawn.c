/* Starts a VM's processes, and hands each of them its descriptors. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "vm/instance.h"
#include "vm/mitigations.h"

#define LAUNCH_TIMEOUT_MS 60000
#define SEND_TIMEOUT_S 10
#define COPY_BYTES_PER_MS (10 * BH_KIB) /* on a slow disk */
#define FIRST_RPC_PORT 1

/* What a guest starts from. With nothing set it boots, in a new share. */
struct origin {
	const struct template_files *template;
	const struct vm_snapshot *snapshot;
	const struct vm *ended; /* whose share it takes over */
};

/* What is made for each process before it starts. */
struct plan {
	struct launch launches[REAPER_PROCESSES_MAX];
	int our_fds[REAPER_PROCESSES_MAX];
	struct reaper_process processes[REAPER_PROCESSES_MAX];
};

static void plan_close(struct plan *plan)
{
	for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++) {
		launch_close(&plan->launches[i]);
		bh_closep(&plan->our_fds[i]);
		bh_closep(&plan->processes[i].control_fd);
	}
}

static int make_pair(int type, int *one, int *other, struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket for the VM");
	*one = pair[0];
	*other = pair[1];
	return 0;
}

static int copy_fd(int fd, int *out, struct bh_err *err)
{
	*out = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return *out < 0 ? bh_fail(err, errno, "copy a descriptor for the VM") : 0;
}

static int open_image_file(const char *image_dir, const char *name, int *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", image_dir, name);

	*out = open(path, O_RDONLY | O_CLOEXEC);
	return *out < 0 ? bh_fail(err, errno, "open the guest image's %s", path) : 0;
}

static int open_image(const struct vm_config *config, int *fds, struct bh_err *err)
{
	if (open_image_file(config->image_dir, "vmlinux", &fds[LAUNCH_KERNEL], err) < 0)
		return bh_err_result(err);
	return open_image_file(config->image_dir, "initramfs", &fds[LAUNCH_INITRAMFS], err);
}

/*
 * Makes a file for RAM. It is sealed, so that neither process can make the other fault by shrinking
 * it.
 */
static int make_ram(uint64_t size, int *out, struct bh_err *err)
{
	*out = memfd_create("guest", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (*out < 0 || ftruncate(*out, (off_t)size) < 0 ||
	    fcntl(*out, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return bh_fail(err, errno, "create the guest's memory");
	return 0;
}

static int plan_kvm(const struct vm_config *config, const struct origin *from, struct plan *plan,
		    struct bh_err *err)
{
	struct launch *launch = &plan->launches[REAPER_VM];

	launch->fds[LAUNCH_KVM] = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (launch->fds[LAUNCH_KVM] < 0)
		return bh_fail(err, errno, "open /dev/kvm");
	if (from->template)
		return copy_fd(from->template->pages_fd, &launch->fds[LAUNCH_PAGE_LISTS], err);
	return from->snapshot ? 0 : open_image(config, launch->fds, err);
}

static int plan_qemu(const struct vm_config *config, struct plan *plan, struct bh_err *err)
{
	static const enum launch_fd sockets[] = { LAUNCH_MONITOR, LAUNCH_VSOCK, LAUNCH_FS };
	const struct launch *launch = &plan->launches[REAPER_QEMU];
	int *ours = plan->launches[REAPER_VM].fds, *theirs = plan->launches[REAPER_QEMU].fds;

	for (size_t i = 0; i < bh_countof(sockets); i++)
		if (make_pair(SOCK_STREAM, &ours[sockets[i]], &theirs[sockets[i]], err) < 0)
			return bh_err_result(err);
	if ((config->engine == VM_ENGINE_QEMU_TCG || config->savable) &&
	    make_pair(SOCK_STREAM, &ours[LAUNCH_QTEST], &theirs[LAUNCH_QTEST], err) < 0)
		return bh_err_result(err);
	if (make_ram(launch->memory_bytes, &ours[LAUNCH_RAM], err) < 0 ||
	    copy_fd(ours[LAUNCH_RAM], &theirs[LAUNCH_RAM], err) < 0 ||
	    make_ram(vm_spare_bytes(launch->memory_bytes, launch->memory_max_bytes),
		     &theirs[LAUNCH_SPARE_RAM], err) < 0 ||
	    (config->savable &&
	     copy_fd(theirs[LAUNCH_SPARE_RAM], &ours[LAUNCH_SPARE_RAM], err) < 0))
		return bh_err_result(err);
	return open_image(config, theirs, err);
}

static struct launch describe_launch(const struct vm_config *config, const struct origin *from)
{
	struct launch launch = launch_new();

	launch.engine = config->engine;
	launch.vcpus = config->vcpus;
	launch.vcpus_max = bh_max(config->vcpus_max, config->vcpus);
	launch.memory_bytes = config->memory_bytes;
	launch.memory_max_bytes = bh_max(config->memory_max_bytes, config->memory_bytes);
	launch.debug = config->debug;
	launch.has_disk = config->has_disk;
	launch.for_template = config->for_template;
	launch.share_pages = !config->private_pages;
	launch.savable = config->savable;
	launch.from_template = from->template || from->snapshot;
	if (from->snapshot && from->snapshot->machine->board)
		snprintf(launch.board, sizeof(launch.board), "%s", from->snapshot->machine->board);
	launch.mitigations = launch.from_template || vm_wants_mitigations(config->engine);
	return launch;
}

static int make_plan(const struct vm_config *config, const struct origin *from, struct plan *plan,
		     struct bh_err *err)
{
	int *fds = plan->launches[REAPER_VM].fds;

	for (size_t i = 0; i < REAPER_PROCESSES_MAX; i++) {
		plan->launches[i] = describe_launch(config, from);
		plan->our_fds[i] = plan->processes[i].control_fd = -1;
	}
	for (size_t i = 0; i < REAPER_PROCESSES_MAX && plan->processes[i].argv; i++)
		if (make_pair(SOCK_SEQPACKET, &plan->our_fds[i], &plan->processes[i].control_fd,
			      err) < 0)
			return bh_err_result(err);
	if (from->template &&
	    (copy_fd(from->template->memory_fd, &fds[LAUNCH_TEMPLATE_MEMORY], err) < 0 ||
	     copy_fd(from->template->state_fd, &fds[LAUNCH_TEMPLATE_STATE], err) < 0))
		return bh_err_result(err);
	if ((from->snapshot &&
	     vm_snapshot_lend(from->snapshot, &plan->launches[REAPER_VM], err) < 0) ||
	    (from->ended && copy_fd(from->ended->mount_namespace_fd, &fds[LAUNCH_SHARE], err) < 0))
		return bh_err_result(err);
	return config->engine == VM_ENGINE_KVM ? plan_kvm(config, from, plan, err)
					       : plan_qemu(config, plan, err);
}

static int start_processes(struct vm *vm, const struct vm_config *config, const struct origin *from,
			   const char *qemu_path, struct bh_err *err)
{
	char *vm_argv[] = { (char *)config->program_path, NULL };
	char *qemu_argv[] = { (char *)config->program_path, (char *)qemu_path, NULL };
	bh_auto(plan_close) struct plan plan = {
		.processes = { { vm_argv }, { qemu_path ? qemu_argv : NULL } },
	};
	struct reaper *reaper = NULL;

	if (make_plan(config, from, &plan, err) < 0 ||
	    reaper_start(plan.processes, config->debug, &reaper, err) < 0)
		return bh_err_result(err);
	vm->reaper = reaper;
	for (size_t i = 0; i < REAPER_PROCESSES_MAX && plan.processes[i].argv; i++)
		if ((config->adopt &&
		     config->adopt(config->context, plan.processes[i].pid, err) < 0) ||
		    launch_send(plan.our_fds[i], &plan.launches[i], err) < 0)
			return bh_err_result(err);
	vm->control_fd = bh_take_fd(&plan.our_fds[REAPER_VM]);
	if (!plan.launches[REAPER_VM].from_template)
		reaper_note_guest(reaper, REAPER_GUEST_BOOTING);
	return 0;
}

static int await_clone(struct vm *vm, const struct vm_config *config, struct bh_err *err)
{
	int left_ms = vm_clone_timeout_ms(config);
	int64_t began_ms = bh_now_ms();

	while (bh_wait_fd(vm->control_fd, POLLIN, left_ms) < 0) {
		left_ms = vm_clone_time_left_ms(vm, config, began_ms);
		if (left_ms == 0)
			return vm_fail_clone_timeout(config, err);
	}
	return 0;
}

/* A restore may have to copy all of a snapshot's memory. */
static int launch_timeout_ms(const struct origin *from)
{
	uint64_t bytes = 0;

	for (size_t i = 0; from->snapshot && i < from->snapshot->layers.count; i++)
		bytes += from->snapshot->layers.items[i].about->bytes;
	return (int)bh_min(LAUNCH_TIMEOUT_MS + bytes / COPY_BYTES_PER_MS, INT_MAX);
}

/* Receives the share. No tenant's code has run yet, so the descriptors can be trusted. */
static int await_launch(struct vm *vm, const struct origin *from, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { .fd = { -1, -1 } };
	struct timeval timeout = { .tv_sec = SEND_TIMEOUT_S };

	if (control_await_reply(vm->control_fd, 0, launch_timeout_ms(from), &fds, err) < 0)
		return err->code == EPIPE ? vm_explain_failure(vm, err) : bh_err_result(err);
	if (!from->ended && fds.count != 2)
		return bh_fail(err, EMFILE, "receive the VM's mount namespace");
	vm->mount_namespace_fd = bh_take_fd(&fds.fd[0]);
	vm->share_fd = bh_take_fd(&fds.fd[1]);
	if (setsockopt(vm->control_fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
		return bh_fail(err, errno, "limit waits for the VM");
	return 0;
}

/* A restored guest still has a socket for the port of the host that saved it. */
static uint32_t choose_rpc_port(const struct origin *from)
{
	uint32_t random = 0;

	if (from->snapshot && getrandom(&random, sizeof(random), 0) < 0)
		abort();
	return FIRST_RPC_PORT + random % INT32_MAX;
}

static int spawn(const struct vm_config *config, const struct origin *from, struct vm **out,
		 struct bh_err *err)
{
	bh_auto(vm_freep) struct vm *vm = bh_new(struct vm);
	const char *qemu_path = NULL;

	vm->control_fd = vm->mount_namespace_fd = vm->share_fd = -1;
	vm->config = *config;
	vm->config.memory_max_bytes = bh_max(config->memory_max_bytes, config->memory_bytes);
	vm->agent_protocol = AGENT_PROTOCOL_VERSION;
	vm->rpc_port = choose_rpc_port(from);
	pthread_mutex_init(&vm->call_lock, NULL);
	if (access(config->program_path, X_OK) < 0)
		return bh_fail(err, errno, "run %s", config->program_path);
	if (config->engine != VM_ENGINE_KVM) {
		qemu_path = vm_find_qemu(config->qemu_path, err);
		if (!qemu_path)
			return bh_err_result(err);
	}
	if (start_processes(vm, config, from, qemu_path, err) < 0 ||
	    (from->template && await_clone(vm, config, err) < 0) || await_launch(vm, from, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&vm);
	return 0;
}

int vm_spawn(const struct vm_config *config, const struct template_files *from, struct vm **out,
	     struct bh_err *err)
{
	return spawn(config, &(struct origin){ .template = from }, out, err);
}

int vm_respawn(const struct vm_config *config, const struct vm *ended, struct vm **out,
	       struct bh_err *err)
{
	return spawn(config, &(struct origin){ .ended = ended }, out, err);
}

int vm_spawn_restored(const struct vm_config *config, const struct vm_snapshot *snapshot,
		      struct vm **out, struct bh_err *err)
{
	return spawn(config, &(struct origin){ .snapshot = snapshot }, out, err);
}
