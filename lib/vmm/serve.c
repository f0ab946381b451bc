#include "vmm/serve.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "virtio/blk.h"
#include "virtio/fs.h"
#include "virtio/net.h"
#include "virtio/vsock.h"
#include "vmm/deferred_close.h"
#include "vmm/engine.h"
#include "vmm/jail.h"

#define PATTERNS_SIZE_MAX (4 * BH_MIB)

struct server {
	struct engine_machine machine;
	struct engine *engine;
	struct virtio_device *nics[VM_NICS_MAX];
	struct virtio_device *disk;
	struct bh_watch control;
	bool request_waits;
};

/* Prints a line for the sandbox's user. Its first newline ends what the guest was printing. */
static void print_notice(const char *text)
{
	bh_auto(bh_freep) char *line = bh_format("\n" CONTROL_NOTICE_MARK "%.4000s\n", text);

	for (char *c = line + 1; (c = strchr(c, '\n'))[1];)
		*c = '?';
	bh_write_all(STDERR_FILENO, line, strlen(line));
}

static int add_nic(struct server *server, unsigned slot, struct bh_err *err)
{
	bh_auto(virtio_device_freep) struct virtio_device *nic = NULL;

	if (virtio_net_new(server->machine.loop, slot, &nic, err) < 0 ||
	    server->engine->ops->add_device(server->engine, ENGINE_SLOT_FIRST_NIC + slot, nic,
					    err) < 0)
		return bh_wrap(err, "add a NIC");
	server->nics[slot] = bh_take(&nic);
	return 0;
}

static int set_nic(struct server *server, unsigned slot, int *tap_fd, int flows_fd,
		   struct bh_err *err)
{
	if (slot >= VM_NICS_MAX)
		return bh_refuse(err, ENOSPC, "a guest has at most %d NICs", VM_NICS_MAX);
	if (!server->nics[slot] && *tap_fd < 0)
		return 0;
	if (!server->nics[slot] && add_nic(server, slot, err) < 0)
		return bh_err_result(err);
	return virtio_net_set_tap(server->nics[slot], bh_take_fd(tap_fd), flows_fd, err);
}

static int set_disk(struct server *server, struct bh_fds *files, struct bh_err *err)
{
	bh_auto(virtio_device_freep) struct virtio_device *disk = NULL;

	if (server->disk)
		return virtio_blk_switch(server->disk, files, err);
	if (virtio_blk_new(server->machine.loop, files, print_notice, &disk, err) < 0 ||
	    server->engine->ops->add_device(server->engine, ENGINE_SLOT_DISK, disk, err) < 0)
		return bh_wrap(err, "add the disk");
	server->disk = bh_take(&disk);
	return 0;
}

static int add_vcpu(struct server *server, unsigned number, struct bh_err *err)
{
	if (number < server->machine.vcpus || number >= server->machine.vcpus_max)
		return bh_refuse(err, EINVAL, "this guest has no place for vCPU %u", number);
	return server->engine->ops->add_vcpu(server->engine, number, err);
}

static int protect(struct fs_server *files, int fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_message_freep) Policy__Tree *tree = NULL;

	if (bh_read_fd(fd, PATTERNS_SIZE_MAX, &text, err) < 0)
		return bh_wrap(err, "read the list of protected files");
	tree = policy__tree__unpack(NULL, text.size, text.data);
	if (!tree)
		return bh_refuse(err, EINVAL, "the list of protected files is malformed");
	fs_server_protect(files, tree);
	return 0;
}

static int keep_journal(struct fs_server *files, struct bh_fds *fds, uint64_t limit_bytes,
			struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_freep) const char **paths = NULL;
	struct bh_reader reader;

	if (fds->count != 3)
		return bh_fail(err, EMFILE, "receive the journal in the VM's process");
	if (bh_read_fd(fds->fd[2], PATTERNS_SIZE_MAX, &text, err) < 0)
		return bh_wrap(err, "read the list of recorded mounts");
	if (text.size == 0)
		return bh_refuse(err, EINVAL, "the list of recorded mounts is empty");
	reader = (struct bh_reader){ text.data, text.size };
	paths = bh_alloc(text.size + 1, sizeof(*paths));
	for (size_t i = 0; (paths[i] = bh_read_string(&reader)); i++)
		continue;
	fs_server_keep_journal(files, &(struct fs_journal_config){ bh_take_fd(&fds->fd[0]),
								   bh_take_fd(&fds->fd[1]),
								   limit_bytes, paths });
	return 0;
}

/* Sends the status without blocking, since the supervisor may have stopped waiting for it. */
static void send_write_back_status(struct fs_server *files, uint32_t container, int fd)
{
	struct fs_write_back_status status;

	fs_server_write_back_status(files, container, &status);
	bh_send(fd, &status, sizeof(status), NULL, MSG_DONTWAIT);
}

static int carry_out(struct server *server, const struct control_request *request,
		     struct bh_fds *received, struct bh_err *err)
{
	struct snapshots *snapshots = &server->machine.snapshots;
	struct virtio_device *vsock = server->machine.vsock;
	struct engine *engine = server->engine;
	int *fds = received->fd;

	switch (request->type) {
	case CONTROL_CONNECT:
		if (fds[0] < 0)
			return bh_fail(err, EMFILE, "receive a stream in the VM's process");
		return virtio_vsock_connect(vsock, bh_take_fd(&fds[0]), request->host_port,
					    request->guest_port, request->retry, err);
	case CONTROL_LISTEN:
		return virtio_vsock_listen(vsock, bh_take_fd(&fds[0]), request->host_port, err);
	case CONTROL_SET_NIC:
		return set_nic(server, request->slot, &fds[0], fds[1], err);
	case CONTROL_SET_DISK:
		return set_disk(server, received, err);
	case CONTROL_ADD_VCPU:
		return add_vcpu(server, request->slot, err);
	case CONTROL_GROW_MEMORY:
		return engine->ops->grow_memory(engine, request->total_bytes, err);
	case CONTROL_PROTECT:
		return protect(virtio_fs_server(server->machine.fs), fds[0], err);
	case CONTROL_UNPROTECT:
		fs_server_unprotect(virtio_fs_server(server->machine.fs), request->folder);
		return 0;
	case CONTROL_REFUSALS:
		fs_server_report_refusals(virtio_fs_server(server->machine.fs),
					  bh_take_fd(&fds[0]));
		return 0;
	case CONTROL_BRIDGE:
		fs_server_bridge(virtio_fs_server(server->machine.fs), bh_take_fd(&fds[0]),
				 request->only_named);
		return 0;
	case CONTROL_SET_OWNER:
		fs_server_set_owner(virtio_fs_server(server->machine.fs), &request->owner);
		return 0;
	case CONTROL_JOURNAL:
		return keep_journal(virtio_fs_server(server->machine.fs), received,
				    request->total_bytes, err);
	case CONTROL_ONLY_PUBLIC:
		fs_server_show_only_public(virtio_fs_server(server->machine.fs),
					   request->container);
		return 0;
	case CONTROL_WRITE_BACK:
		send_write_back_status(virtio_fs_server(server->machine.fs), request->container,
				       fds[0]);
		return 0;
	case CONTROL_SAVE:
		return engine->ops->save(engine, fds[0], fds[1], err);
	case CONTROL_PAUSE:
		return snapshot_pause(snapshots, engine, err);
	case CONTROL_LOAD_DEVICES:
		return snapshot_load_devices(snapshots, engine, err);
	case CONTROL_RESUME:
		return snapshot_resume(snapshots, engine, err);
	case CONTROL_SNAPSHOT:
		return snapshot_send(snapshots, engine, request->lost_layers, fds[0], err);
	case CONTROL_MAP_LAYER:
		return snapshot_map_layer(snapshots, engine, fds[0], err);
	case CONTROL_LIST_PAGES:
		if (engine->ops->list_pages)
			return engine->ops->list_pages(engine, fds[0], err);
		break;
	}
	return bh_refuse(err, ENOSYS, "request %d is unknown", request->type);
}

/* Serves the requests that wait. Returns false once the supervisor has gone. */
static bool serve_requests(struct server *server)
{
	for (;;) {
		bh_auto(bh_fds_close) struct bh_fds fds = { .fd = { -1, -1 } };
		struct control_request request;
		ssize_t got = bh_receive(CONTROL_FD, &request, sizeof(request), &fds, MSG_DONTWAIT);
		struct bh_err err;
		int result;

		if (got != sizeof(request))
			return got == -EAGAIN;
		result = carry_out(server, &request, &fds, &err);
		if (request.serial != 0)
			control_send_reply(CONTROL_FD, request.serial, result < 0 ? &err : NULL,
					   NULL);
		else if (result < 0)
			bh_warn("%s", err.text);
	}
}

/* Notes that a request waits. It is served outside this callback, as an engine may run the loop. */
static void on_control(struct bh_watch *watch, uint32_t events)
{
	bh_container_of(watch, struct server, control)->request_waits = true;
}

static struct engine_machine describe_machine(const struct launch *launch)
{
	const int *fds = launch->fds;

	return (struct engine_machine){
		.vcpus = launch->vcpus,
		.vcpus_max = launch->vcpus_max,
		.memory_bytes = launch->memory_bytes,
		.memory_max_bytes = launch->memory_max_bytes,
		.mitigations = launch->mitigations,
		.debug = launch->debug,
		.has_disk = launch->has_disk,
		.savable = launch->savable,
		.for_template = launch->for_template,
		.kvm_fd = fds[LAUNCH_KVM],
		.kernel_fd = fds[LAUNCH_KERNEL],
		.initramfs_fd = fds[LAUNCH_INITRAMFS],
		.template_memory_fd = fds[LAUNCH_TEMPLATE_MEMORY],
		.template_state_fd = fds[LAUNCH_TEMPLATE_STATE],
		.page_lists_fd = fds[LAUNCH_PAGE_LISTS],
		.share_pages = launch->share_pages,
		.pagemap_fd = -1,
		.qemu = { fds[LAUNCH_RAM], fds[LAUNCH_MONITOR], fds[LAUNCH_VSOCK], fds[LAUNCH_FS],
			  fds[LAUNCH_QTEST], launch->engine == VM_ENGINE_QEMU_TCG,
			  fds[LAUNCH_SPARE_RAM] },
	};
}

/*
 * Enters the jail and starts the guest. The file server's workers are made first: only they and
 * their helpers keep capabilities, and reach files.
 */
static int start(struct server *server, const struct launch *launch, struct bh_fds *handles,
		 struct bh_err *err)
{
	bool on_kvm = launch->engine == VM_ENGINE_KVM;
	const struct engine_ops *ops = on_kvm ? &kvm_engine_ops : &qemu_engine_ops;
	struct engine_machine *machine = &server->machine;
	struct fs_config files = { .watch_group_fd = fs_new_watch_group(), .notice = print_notice };

	defer_close(files.watch_group_fd);
	if (vmm_jail_process(&files, launch->fds[LAUNCH_SHARE], handles,
			     on_kvm && (launch->savable || launch->for_template)
				     ? &machine->pagemap_fd
				     : NULL,
			     err) < 0 ||
	    bh_loop_new(&machine->loop, err) < 0 ||
	    virtio_fs_new(machine->loop, files, ops->file_threads, &machine->fs, err) < 0 ||
	    jail_keep_capabilities(0, err) < 0 ||
	    snapshot_read(&machine->snapshots, launch, err) < 0)
		return bh_err_result(err);
	machine->vsock = virtio_vsock_new(machine->loop);
	if (ops->create(machine, &server->engine, err) < 0 ||
	    vmm_jail_loop(ops, machine, err) < 0 ||
	    virtio_workers_await_first(virtio_fs_workers(machine->fs), err) < 0)
		return bh_err_result(err);
	return ops->start(server->engine, err);
}

int vm_serve(struct launch *launch, struct bh_err *err)
{
	static struct server server;
	struct bh_fds handles = { 0 };

	server.machine = describe_machine(launch);
	server.control = (struct bh_watch){ CONTROL_FD, on_control };
	if (start(&server, launch, &handles, err) < 0 ||
	    bh_loop_add(server.machine.loop, &server.control, EPOLLIN | EPOLLET, err) < 0) {
		control_send_reply(CONTROL_FD, 0, err, NULL);
		return bh_err_result(err);
	}
	control_send_reply(CONTROL_FD, 0, NULL, &handles);
	bh_fds_close(&handles);
	do {
		while (!server.request_waits)
			bh_loop_run_once(server.machine.loop, BH_FOREVER);
		server.request_waits = false;
	} while (serve_requests(&server));
	return 0;
}
