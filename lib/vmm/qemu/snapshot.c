#include "vmm/qemu/snapshot.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/message.h"
#include "vmm/qemu/machine.h"
#include "vmm/qemu/pci.h"

#define CONFIGURATION_SECTION 7

/* The disk comes first, since its requests need the share's device to be serving. */
enum {
	DEVICE_DISK,
	DEVICE_VSOCK,
	DEVICE_FS,
	DEVICE_COUNT
};

struct device {
	const char *name;
	struct pci_address address;
	struct virtio_device *virtio; /* NULL if the machine has none */
	struct vhost_user *back_end;
};

static struct device device_at(const struct qemu *qemu, unsigned index)
{
	const struct device devices[DEVICE_COUNT] = {
		[DEVICE_DISK] = { "disk",
				  { QEMU_FIRST_ADDED_SLOT + ENGINE_SLOT_DISK },
				  qemu->disk,
				  qemu->added[ENGINE_SLOT_DISK] },
		[DEVICE_VSOCK] = { "vsock",
				   { QEMU_SHARE_SLOT, 1 },
				   qemu->machine->vsock,
				   qemu->vsock },
		[DEVICE_FS] = { "fs", { QEMU_SHARE_SLOT, 0 }, qemu->machine->fs, qemu->fs },
	};

	return devices[index];
}

static int map_file(int fd, uint64_t size, struct page_area *out, struct bh_err *err)
{
	void *host =
		size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0)
		     : NULL;

	if (host == MAP_FAILED)
		return bh_fail(err, errno, "map the guest's memory");
	*out = (struct page_area){ host, size / VM_PAGE_BYTES };
	return 0;
}

int qemu_map_memory(struct qemu *qemu, struct bh_err *err)
{
	const struct engine_machine *machine = qemu->machine;

	if (map_file(machine->qemu.ram_fd, machine->memory_bytes, &qemu->ram.parts[0], err) < 0)
		return bh_err_result(err);
	return map_file(machine->qemu.spare_ram_fd,
			vm_spare_bytes(machine->memory_bytes, machine->memory_max_bytes),
			&qemu->ram.parts[1], err);
}

struct page_areas qemu_memory(struct engine *engine)
{
	return qemu_of(engine)->ram;
}

int qemu_find_changes(struct engine *engine, uint64_t *changed, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	const struct page_area *parts = qemu->ram.parts;

	return pages_find_present(qemu->machine->qemu.ram_fd, parts[0], changed, 0, err)
		       ?: pages_find_present(qemu->machine->qemu.spare_ram_fd, parts[1], changed,
					     parts[0].pages, err);
}

/* The devices pause while QEMU still answers, which a read into the emulator's memory needs. */
static int pause_devices(struct qemu *qemu, struct bh_err *err)
{
	for (unsigned i = 0; i < DEVICE_COUNT; i++)
		if (device_at(qemu, i).virtio &&
		    vhost_user_pause(device_at(qemu, i).back_end, err) < 0)
			return bh_err_result(err);
	return 0;
}

int qemu_pause(struct engine *engine, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);

	return pause_devices(qemu, err) ?: qemu_call(qemu, "stop", "{}", err);
}

/* No device is serving, so nobody else uses the socket. */
static void begin_session(struct qemu *qemu, struct pci_session *session)
{
	pci_begin(session, qemu->machine->loop, qemu->code_cache.qtest_fd,
		  qemu->code_cache.replies_due);
	qemu->code_cache.replies_due = 0;
}

static Machine__PciDevice *record_device(struct pci_session *session, struct device device)
{
	Machine__PciDevice *saved = bh_message_new(&machine__pci_device__descriptor);
	struct bh_buf state = { 0 };

	saved->name = bh_strdup(device.name);
	if (device.virtio->ops->save)
		device.virtio->ops->save(device.virtio, &state);
	saved->state = (ProtobufCBinaryData){ state.size, state.data };
	pci_record(session, device.address, saved);
	return saved;
}

static int lift_devices(struct qemu *qemu, struct bh_err *err)
{
	bh_auto(bh_message_freep) Machine__Qemu *lifted =
		bh_message_new(&machine__qemu__descriptor);
	struct pci_session session;
	uint32_t slots = 0;

	lifted->devices = bh_alloc(DEVICE_COUNT, sizeof(*lifted->devices));
	begin_session(qemu, &session);
	for (unsigned i = 0; i < DEVICE_COUNT; i++) {
		struct device device = device_at(qemu, i);

		if (!device.virtio)
			continue;
		lifted->devices[lifted->n_devices++] = record_device(&session, device);
		slots |= UINT32_C(1) << device.address.slot;
	}
	pci_eject(&session, slots);
	if (pci_end(&session, err) < 0)
		return bh_err_result(err);
	qemu->lifted = bh_take(&lifted);
	return 0;
}

static int find_device(const struct qemu *qemu, const Machine__PciDevice *saved, struct device *out,
		       struct bh_err *err)
{
	for (unsigned i = 0; i < DEVICE_COUNT; i++) {
		*out = device_at(qemu, i);
		if (out->virtio && bh_streq(out->name, saved->name))
			return 0;
	}
	return bh_refuse(err, ENODEV, "the machine lacks a device that it had: %.32s", saved->name);
}

static int put_back_devices(struct qemu *qemu, struct bh_err *err)
{
	const Machine__Qemu *lifted = qemu->lifted;
	struct device devices[DEVICE_COUNT];
	struct pci_session session;

	if (lifted->n_devices > DEVICE_COUNT)
		return bh_refuse(err, EBADMSG, "its list of devices is damaged");
	for (size_t i = 0; i < lifted->n_devices; i++) {
		const ProtobufCBinaryData *state = &lifted->devices[i]->state;
		struct bh_reader in = { state->data, state->len };
		struct virtio_device *virtio;

		if (find_device(qemu, lifted->devices[i], &devices[i], err) < 0)
			return bh_err_result(err);
		virtio = devices[i].virtio;
		if (qemu->machine->snapshots.source && virtio->ops->restore &&
		    virtio->ops->restore(virtio, &in, err) < 0)
			return bh_wrap(err, "restore %s", virtio->ops->name);
	}
	if (pause_devices(qemu, err) < 0 || qemu_plug_devices(qemu, err) < 0)
		return bh_err_result(err);
	begin_session(qemu, &session);
	for (size_t i = 0; i < lifted->n_devices; i++)
		pci_replay(&session, devices[i].address, lifted->devices[i]);
	return pci_end(&session, err);
}

int qemu_load_devices(struct engine *engine, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);

	if (qemu->lifted && put_back_devices(qemu, err) < 0)
		return bh_err_result(err);
	bh_message_free(bh_take(&qemu->lifted));
	return 0;
}

/* QEMU has sent the devices their rings when it answers, and a pause must come after those. */
int qemu_resume(struct engine *engine, struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);

	if (qemu_load_devices(engine, err) < 0 || qemu_call(qemu, "cont", "{}", err) < 0)
		return bh_err_result(err);
	for (unsigned i = 0; i < DEVICE_COUNT; i++)
		if (device_at(qemu, i).virtio)
			vhost_user_catch_up(device_at(qemu, i).back_end);
	return 0;
}

/* A later QEMU loads the stream only into the very machine type that the stream opens with. */
static int read_board(const struct bh_buf *stream, char board[static CONTROL_BOARD_SIZE],
		      struct bh_err *err)
{
	struct bh_reader in = { stream->data, stream->size };
	uint32_t size;

	bh_read_view(&in, 2 * sizeof(uint32_t)); /* the magic number and the version */
	size = bh_read_u8(&in) == CONFIGURATION_SECTION ? bh_read_be32(&in) : 0;
	if (size == 0 || size >= CONTROL_BOARD_SIZE)
		return bh_refuse(err, EPROTO, "QEMU's state does not name its machine type");
	bh_read(&in, board, size);
	return 0;
}

int qemu_save_state(struct engine *engine, Machine__State *out,
		    char board[static CONTROL_BOARD_SIZE], struct bh_err *err)
{
	struct qemu *qemu = qemu_of(engine);
	ProtobufCBinaryData *migration;
	struct bh_buf stream = { 0 };

	for (unsigned slot = ENGINE_SLOT_FIRST_NIC; slot < ENGINE_SLOT_DISK; slot++)
		if (qemu->added[slot])
			return bh_refuse(err, ENOTSUP, "a guest that has a NIC cannot be saved");
	if (!qemu->lifted && lift_devices(qemu, err) < 0)
		return bh_err_result(err);
	/* QEMU saves a stopped machine only once. */
	migration = &qemu->lifted->migration;
	if (migration->len == 0 && qemu_migrate(qemu, true, &stream, err) < 0) {
		bh_buf_free(&stream);
		return bh_err_result(err);
	}
	if (migration->len == 0)
		*migration = (ProtobufCBinaryData){ stream.size, stream.data };
	out->added_bytes = qemu->added_bytes;
	out->added_vcpus = bh_alloc(CPU_SETSIZE, sizeof(*out->added_vcpus));
	for (unsigned number = 0; number < CPU_SETSIZE; number++)
		if (CPU_ISSET(number, &qemu->added_vcpus))
			out->added_vcpus[out->n_added_vcpus++] = number;
	out->qemu = bh_message_copy(qemu->lifted);
	return read_board(&(struct bh_buf){ migration->data, migration->len }, board, err);
}

/* The memory comes only now, because QEMU 7.2 empties the spare RAM as it starts. */
int qemu_restore_snapshot(struct qemu *qemu, struct bh_err *err)
{
	struct snapshots *snapshots = &qemu->machine->snapshots;
	Machine__State *source = snapshots->source;

	if (!source->qemu)
		return bh_refuse(err, EBADMSG, "its state is not that of a QEMU engine");
	qemu->added_bytes = source->added_bytes;
	qemu->lifted = bh_take(&source->qemu);
	for (size_t i = 0; i < source->n_added_vcpus; i++)
		if (qemu_add_vcpu(&qemu->engine, source->added_vcpus[i], err) < 0)
			return bh_err_result(err);
	if (snapshot_load_memory(snapshots, &qemu->ram, false, err) < 0)
		return bh_err_result(err);
	return qemu_migrate(
		qemu, false,
		&(struct bh_buf){ qemu->lifted->migration.data, qemu->lifted->migration.len }, err);
}
