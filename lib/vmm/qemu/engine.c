/*
 * The QEMU engine, as bulkhead-vm sees it: QEMU reaches the devices by vhost-user, and is steered
 * through its monitor. QEMU cannot save a vhost-user device, so a template is made with them
 * unplugged, and each clone has them plugged in again.
 */
#include "vmm/qemu/engine.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/file_io.h"
#include "virtio/blk.h"
#include "virtio/fs.h"
#include "virtio/net.h"
#include "virtio/vsock.h"
#include "vmm/qemu/command.h"
#include "vmm/qemu/machine.h"
#include "vmm/qemu/ram.h"
#include "vmm/qemu/snapshot.h"
#include "vmm/qemu/state_stream.h"

#define NIC_QUEUES 2

int qemu_call(struct qemu *qemu, const char *command, const char *arguments, struct bh_err *err)
{
	return monitor_call(&qemu->monitor, command, arguments, -1, err);
}

/* Takes socket_fd, so that the stream sees its end when QEMU closes it. */
static int begin_migration(struct qemu *qemu, const char *command, int socket_fd,
			   struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket_fd;

	if (qemu_call(qemu, "migrate-set-capabilities",
		      "{\"capabilities\":[{\"capability\":\"x-ignore-shared\",\"state\":true},"
		      "{\"capability\":\"events\",\"state\":true}]}",
		      err) < 0 ||
	    monitor_call(&qemu->monitor, "getfd", "{\"fdname\":\"state\"}", fd, err) < 0)
		return bh_err_result(err);
	qemu->monitor.awaited = "\"completed\"";
	qemu->monitor.feared = "\"failed\"";
	return qemu_call(qemu, command, "{\"uri\":\"fd:state\"}", err);
}

int qemu_migrate(struct qemu *qemu, bool saving, struct bh_buf *state, struct bh_err *err)
{
	bh_auto(state_stream_close) struct state_stream stream = { 0 };
	int fd = state_stream_open(&stream, qemu->machine->loop, state, saving, err);

	if (fd < 0 || begin_migration(qemu, saving ? "migrate" : "migrate-incoming", fd, err) < 0 ||
	    state_stream_finish(&stream, err) < 0)
		return bh_err_result(err);
	return monitor_await_event(&qemu->monitor, err);
}

/*
 * Ends the VM after a back end has failed. QEMU would carry on, with a device that never answers.
 */
static _Noreturn void end_vm(void)
{
	_exit(ENGINE_EXIT_FAILED);
}

static bool is_serving(void *context)
{
	struct qemu *qemu = context;
	struct virtio_device *disk = qemu->disk;

	return virtio_fs_is_serving(qemu->machine->fs) && !(disk && virtio_blk_is_resetting(disk));
}

static bool before_disk_read(void *context, struct iov_span buffers)
{
	struct qemu *qemu = context;

	return code_cache_clear(&qemu->code_cache, vhost_user_memory(qemu->added[ENGINE_SLOT_DISK]),
				buffers);
}

static void before_reply(void *code_cache, const struct fs_buffers *buffers, size_t reply_size)
{
	code_cache_invalidate(code_cache, buffers, reply_size);
}

static void guard_code_cache(struct qemu *qemu)
{
	qemu->code_cache = (struct code_cache){
		.qtest_fd = bh_take_fd(&qemu->machine->qemu.qtest_fd),
		.mem = vhost_user_memory(qemu->fs),
		.is_wanted = is_serving,
		.context = qemu,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (qemu->machine->qemu.emulated)
		virtio_fs_watch_replies(qemu->machine->fs, before_reply, &qemu->code_cache);
}

static int connect_devices(struct qemu *qemu, struct bh_err *err)
{
	struct engine_machine *machine = qemu->machine;

	if (vhost_user_new(machine->vsock, VSOCK_DATA_QUEUES, bh_take_fd(&machine->qemu.vsock_fd),
			   &qemu->vsock, err) < 0 ||
	    vhost_user_new(machine->fs, VIRTIO_FS_QUEUES, bh_take_fd(&machine->qemu.fs_fd),
			   &qemu->fs, err) < 0)
		return bh_err_result(err);
	vhost_user_on_failure(qemu->vsock, end_vm);
	vhost_user_on_failure(qemu->fs, end_vm);
	guard_code_cache(qemu);
	return monitor_open(&qemu->monitor, machine->loop, bh_take_fd(&machine->qemu.monitor_fd),
			    err);
}

static int qemu_create(struct engine_machine *machine, struct engine **out, struct bh_err *err)
{
	static struct qemu qemu;

	qemu = (struct qemu){ { &qemu_engine_ops }, machine };
	qemu.resumed = machine->template_state_fd >= 0;
	/* The copy comes first, while QEMU is still loading. */
	if (qemu.resumed && qemu_ram_copy(machine->template_memory_fd, machine->qemu.ram_fd,
					  machine->memory_bytes, err) < 0)
		return bh_err_result(err);
	bh_closep(&machine->template_memory_fd);
	if ((machine->savable && qemu_map_memory(&qemu, err) < 0) ||
	    connect_devices(&qemu, err) < 0)
		return bh_err_result(err);
	*out = &qemu.engine;
	return 0;
}

/* A device that has just left may still hold its socket. QEMU frees it when a plug fails. */
static int plug(struct qemu *qemu, const char *device, struct bh_err *err)
{
	if (qemu_call(qemu, "device_add", device, err) == 0)
		return 0;
	return qemu->lifted ? qemu_call(qemu, "device_add", device, err) : bh_err_result(err);
}

static int plug_disk(struct qemu *qemu, struct bh_err *err)
{
	bool emulated = qemu->machine->qemu.emulated;
	bh_auto(bh_freep) char *device = bh_format(
		"{\"driver\":\"vhost-user-blk-pci\",\"id\":\"disk\",\"chardev\":\"slot%u\","
		"\"bus\":\"slots\",\"addr\":\"%x\",\"disable-legacy\":\"on\",\"num-queues\":1,"
		"\"queue-size\":%u,\"vectors\":%u}",
		ENGINE_SLOT_DISK, QEMU_FIRST_ADDED_SLOT + ENGINE_SLOT_DISK, VIRTIO_BLK_QUEUE_SIZE,
		emulated ? 0 : 2);

	return plug(qemu, device, err);
}

/* The guest is told of a slot when its function 0 arrives. */
int qemu_plug_devices(struct qemu *qemu, struct bh_err *err)
{
	if (plug(qemu, QEMU_VSOCK_DEVICE, err) < 0 || plug(qemu, QEMU_FS_DEVICE, err) < 0)
		return bh_err_result(err);
	return qemu->disk ? plug_disk(qemu, err) : 0;
}

static int load_template(struct qemu *qemu, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_take_fd(&qemu->machine->template_state_fd);
	bh_auto(bh_buf_free) struct bh_buf state = { 0 };
	size_t size = lseek(fd, 0, SEEK_END);

	if (size > CONTROL_STATE_BYTES_MAX)
		return bh_refuse(err, EBADMSG, "the template's state is damaged");
	if (bh_read_at(fd, bh_buf_reserve(&state, size), size, 0, err) < 0)
		return bh_wrap(err, "load the template's state");
	bh_buf_commit(&state, size);
	return qemu_migrate(qemu, false, &state, err);
}

static int qemu_start(struct engine *engine, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);

	if (qemu_call(qemu, "qmp_capabilities", "{}", err) < 0)
		return bh_err_result(err);
	if (qemu->machine->snapshots.source)
		return qemu_restore_snapshot(qemu, err);
	if (!qemu->resumed)
		return 0;
	if (load_template(qemu, err) < 0 || qemu_plug_devices(qemu, err) < 0)
		return bh_err_result(err);
	return qemu_call(qemu, "cont", "{}", err);
}

/*
 * Gives QEMU a back end's socket. A netdev insists on a chardev that has a unix address. So that
 * one listens, in QEMU's empty network namespace, and is handed the socket as its client.
 */
static int add_chardev(struct qemu *qemu, enum engine_slot slot, int socket_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *chardev =
		bh_format("{\"id\":\"slot%u\",\"backend\":{\"type\":\"socket\",\"data\":{"
			  "\"server\":true,\"wait\":false,\"addr\":{\"type\":\"unix\",\"data\":{"
			  "\"path\":\"slot%u\",\"abstract\":true}}}}}",
			  slot, slot);
	bh_auto(bh_freep) char *client =
		bh_format("{\"protocol\":\"slot%u\",\"fdname\":\"slot\"}", slot);

	if (qemu_call(qemu, "chardev-add", chardev, err) < 0 ||
	    monitor_call(&qemu->monitor, "getfd", "{\"fdname\":\"slot\"}", socket_fd, err) < 0)
		return bh_err_result(err);
	return qemu_call(qemu, "add_client", client, err);
}

static int plug_nic(struct qemu *qemu, enum engine_slot slot, struct bh_err *err)
{
	struct ether_addr address = vm_nic_address(slot);
	const uint8_t *mac = address.ether_addr_octet;
	/* Without KVM, QEMU 7.2 crashes on a vhost-user NIC that has MSI-X. */
	unsigned vectors = qemu->machine->qemu.emulated ? 0 : NIC_QUEUES + 1;
	bh_auto(bh_freep) char *netdev = bh_format(
		"{\"type\":\"vhost-user\",\"id\":\"nic%u\",\"chardev\":\"slot%u\"}", slot, slot);
	bh_auto(bh_freep) char *device = bh_format(
		"{\"driver\":\"virtio-net-pci\",\"netdev\":\"nic%u\",\"bus\":\"slots\",\"addr\":\"%x\","
		"\"mac\":\"%02x:%02x:%02x:%02x:%02x:%02x\",\"disable-legacy\":\"on\","
		"\"romfile\":\"\",\"ctrl_vq\":false,\"ctrl_rx\":false,\"ctrl_vlan\":false,"
		"\"ctrl_rx_extra\":false,\"ctrl_mac_addr\":false,"
		"\"ctrl_guest_offloads\":false,\"guest_announce\":false,\"vectors\":%u}",
		slot, QEMU_FIRST_ADDED_SLOT + slot, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
		vectors);

	if (qemu_call(qemu, "netdev_add", netdev, err) < 0)
		return bh_err_result(err);
	return qemu_call(qemu, "device_add", device, err);
}

/* A restored machine gets its disk back with its other devices. */
static int add_disk(struct qemu *qemu, struct virtio_device *disk, struct bh_err *err)
{
	if (qemu->machine->qemu.emulated)
		virtio_blk_watch_reads(disk, before_disk_read, qemu);
	if (!qemu->lifted && plug_disk(qemu, err) < 0)
		return bh_err_result(err);
	qemu->disk = disk;
	return 0;
}

static int qemu_add_device(struct engine *engine, enum engine_slot slot,
			   struct virtio_device *device, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	bh_auto(bh_closep) int theirs = -1;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket for %s", device->ops->name);
	theirs = pair[1];
	if (vhost_user_new(device, device->ops->queue_count, pair[0], &qemu->added[slot], err) < 0)
		return bh_err_result(err);
	vhost_user_on_failure(qemu->added[slot], end_vm);
	if (add_chardev(qemu, slot, theirs, err) == 0 &&
	    (slot == ENGINE_SLOT_DISK ? add_disk(qemu, device, err) : plug_nic(qemu, slot, err)) ==
		    0)
		return 0;
	vhost_user_free(qemu->added[slot]);
	qemu->added[slot] = NULL;
	return bh_err_result(err);
}

int qemu_add_vcpu(struct engine *engine, unsigned number, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	bh_auto(bh_freep) char *device = qemu_vcpu_device(number);

	/* An emulated board has had them all from the start. */
	if (qemu->machine->qemu.emulated || CPU_ISSET(number, &qemu->added_vcpus))
		return 0;
	if (qemu_call(qemu, "device_add", device, err) < 0)
		return bh_err_result(err);
	CPU_SET(number, &qemu->added_vcpus);
	return 0;
}

static int qemu_grow_memory(struct engine *engine, uint64_t total_bytes, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	uint64_t boot_bytes = qemu->machine->memory_bytes;
	uint64_t max_bytes =
		boot_bytes + vm_spare_bytes(boot_bytes, qemu->machine->memory_max_bytes);
	bh_auto(bh_freep) char *arguments = NULL;
	uint64_t added_bytes;

	if (total_bytes <= boot_bytes + qemu->added_bytes)
		return 0;
	if (total_bytes > max_bytes)
		return bh_refuse(err, ENOMEM, "this guest cannot grow past %" PRIu64 " MiB",
				 max_bytes / BH_MIB);
	added_bytes = bh_round_up(total_bytes - boot_bytes, VM_MEMORY_STEP_BYTES);
	arguments = bh_format("{\"path\":\"mem\",\"property\":\"requested-size\",\"value\":%" PRIu64
			      "}",
			      added_bytes);
	if (qemu_call(qemu, "qom-set", arguments, err) < 0)
		return bh_wrap(err, "add memory");
	qemu->added_bytes = added_bytes;
	return 0;
}

/*
 * Unplugs a device and waits for that. The guest ejects the whole slot, and the event that names
 * function 0 is its last.
 */
static int eject(struct qemu *qemu, const char *id, struct bh_err *err)
{
	bh_auto(bh_freep) char *arguments = bh_format("{\"id\":\"%s\"}", id);
	bh_auto(bh_freep) char *event = bh_format("\"device\": \"%s\"", id);
	int result;

	qemu->monitor.awaited = event;
	result = qemu_call(qemu, "device_del", arguments, err)
			 ?: monitor_await_event(&qemu->monitor, err);
	qemu->monitor.awaited = NULL;
	return result;
}

/*
 * Saves a template, without its vhost-user devices. The guest may hear of one eject twice, and a
 * clone that acted on the second would lose the devices that it was just given. The kernel takes
 * ejects in order, so once the marker has gone, all that can be left concerns the marker's slot,
 * which nothing uses again.
 */
static int qemu_save(struct engine *engine, int memory_fd, int state_fd, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	uint64_t size = qemu->machine->memory_bytes;
	bh_auto(bh_buf_free) struct bh_buf state = { 0 };

	if (eject(qemu, "fs", err) < 0 || eject(qemu, "marker", err) < 0 ||
	    qemu_call(qemu, "stop", "{}", err) < 0 || qemu_migrate(qemu, true, &state, err) < 0)
		return bh_err_result(err);
	if (bh_write_at(state_fd, state.data, state.size, 0, err) < 0)
		return bh_wrap(err, "save the guest's state");
	if (ftruncate(memory_fd, (off_t)size) < 0)
		return bh_fail(err, errno, "size the template");
	return qemu_ram_copy(qemu->machine->qemu.ram_fd, memory_fd, size, err);
}

static const struct jail_syscall qemu_engine_syscalls[] = {
	JAIL_ALLOW(dup3), JAIL_ALLOW(eventfd2), JAIL_ALLOW(lseek), JAIL_ALLOW(pread64), JAIL_END,
};

static const struct jail_syscall qemu_template_syscalls[] = {
	JAIL_ALLOW(ftruncate),
	JAIL_ALLOW(pwrite64),
	JAIL_END,
};

const struct engine_ops qemu_engine_ops = {
	.file_threads = { .syscalls = jail_basic_syscalls },
	.create = qemu_create,
	.syscalls = qemu_engine_syscalls,
	.template_syscalls = qemu_template_syscalls,
	.start = qemu_start,
	.add_vcpu = qemu_add_vcpu,
	.add_device = qemu_add_device,
	.grow_memory = qemu_grow_memory,
	.save = qemu_save,
	.pause = qemu_pause,
	.load_devices = qemu_load_devices,
	.resume = qemu_resume,
	.save_state = qemu_save_state,
	.memory = qemu_memory,
	.find_changes = qemu_find_changes,
};
