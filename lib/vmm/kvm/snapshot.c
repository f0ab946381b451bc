#include "vmm/kvm/snapshot.h"

#include "base/alloc.h"
#include "base/message.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/slots.h"

_Static_assert(sizeof(struct serial_registers) == 8, "snapshots hold these bytes in this order");

int machine_start_vcpus(struct machine *machine, struct bh_err *err)
{
	struct virtio_workers *workers = virtio_fs_workers(machine->config->fs);

	for (; machine->started_vcpus < machine->vcpu_count; machine->started_vcpus++) {
		struct vcpu *vcpu = &machine->vcpus[machine->started_vcpus];

		if (virtio_workers_hire(workers, (struct virtio_helper){ vcpu_run, vcpu }, err) < 0)
			return bh_wrap(err, "start vCPU %u", vcpu->index);
	}
	return 0;
}

void machine_park_vcpus(struct machine *machine)
{
	for (unsigned i = 0; i < machine->started_vcpus; i++)
		vcpu_park(&machine->vcpus[i]);
	while (machine->parked_vcpus < machine->started_vcpus)
		loop_calls_serve_one(&machine->calls);
}

void machine_unpark_vcpus(struct machine *machine)
{
	for (unsigned i = 0; i < machine->parked_vcpus; i++)
		vcpu_unpark(&machine->vcpus[i]);
	machine->parked_vcpus = 0;
}

int kvm_pause(struct engine *engine, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);
	struct bh_err ignored;

	machine_park_vcpus(machine);
	if (slots_pause(machine, err) == 0)
		return 0;
	kvm_resume(&machine->engine, &ignored);
	return bh_err_result(err);
}

static const Machine__Kvm *source_of(const struct machine *machine)
{
	const Machine__State *source = machine->config->snapshots.source;

	return source ? source->kvm : NULL;
}

bool machine_snapshot_has(const struct machine *machine, enum machine_slot slot)
{
	const Machine__Kvm *saved = source_of(machine);

	for (size_t i = 0; i < saved->n_slots; i++)
		if (saved->slots[i]->number == slot)
			return true;
	return false;
}

static int restore_slot(struct machine *machine, const Machine__MmioSlot *saved, struct bh_err *err)
{
	struct bh_reader in = { saved->state.data, saved->state.len };
	struct virtio_mmio *mmio =
		saved->number < SLOT_COUNT ? &machine->slots[saved->number] : NULL;

	if (!mmio || !mmio->device || mmio->device->active)
		return bh_refuse(err, ENODEV, "the machine lacks the device that it had in slot %u",
				 saved->number);
	return virtio_mmio_restore(mmio, &in, err);
}

int kvm_load_devices(struct engine *engine, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);
	const Machine__Kvm *saved = source_of(machine);

	for (size_t i = 0; i < saved->n_slots; i++)
		if (restore_slot(machine, saved->slots[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

int kvm_resume(struct engine *engine, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);

	if (slots_resume(machine, err) < 0)
		return bh_err_result(err);
	machine_unpark_vcpus(machine);
	return machine_start_vcpus(machine, err);
}

static Machine__MmioSlot *save_slot(struct machine *machine, unsigned slot)
{
	Machine__MmioSlot *saved = bh_message_new(&machine__mmio_slot__descriptor);
	struct bh_buf state = { 0 };

	virtio_mmio_save(&machine->slots[slot], &state);
	saved->number = slot;
	saved->state = (ProtobufCBinaryData){ state.size, state.data };
	return saved;
}

int kvm_save_state(struct engine *engine, Machine__State *out,
		   char board[static CONTROL_BOARD_SIZE], struct bh_err *err)
{
	struct machine *machine = machine_of(engine);
	Machine__Kvm *saved = out->kvm = bh_message_new(&machine__kvm__descriptor);
	struct bh_buf serial = { 0 };

	out->added_bytes = machine->offered_bytes;
	out->added_vcpus = bh_alloc(machine->vcpu_count, sizeof(*out->added_vcpus));
	for (unsigned i = machine->config->vcpus; i < machine->vcpu_count; i++)
		out->added_vcpus[out->n_added_vcpus++] = machine->vcpus[i].index;
	bh_buf_append(&serial, &machine->serial.registers, sizeof(machine->serial.registers));
	saved->serial = (ProtobufCBinaryData){ serial.size, serial.data };
	saved->slots = bh_alloc(SLOT_COUNT, sizeof(*saved->slots));
	for (unsigned slot = SLOT_FIRST_NIC; slot < SLOT_DISK; slot++)
		if (machine->slots[slot].device)
			return bh_refuse(err, ENOTSUP, "a guest that has a NIC cannot be saved");
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		if (machine->slots[slot].device)
			saved->slots[saved->n_slots++] = save_slot(machine, slot);
	return arch_save(machine, saved, err) < 0 ? bh_wrap(err, "save the vCPUs") : 0;
}

int machine_restore_snapshot(struct machine *machine, struct bh_err *err)
{
	struct engine_machine *config = machine->config;
	const Machine__State *source = config->snapshots.source;
	struct page_areas ram = kvm_memory(&machine->engine);
	const Machine__Kvm *saved = source_of(machine);

	bh_read(&(struct bh_reader){ saved->serial.data, saved->serial.len },
		&machine->serial.registers, sizeof(machine->serial.registers));
	for (size_t i = 0; i < source->n_added_vcpus; i++)
		if (machine_create_vcpu(machine, source->added_vcpus[i], err) < 0)
			return bh_err_result(err);
	if (snapshot_load_memory(&config->snapshots, &ram, config->share_pages, err) < 0)
		return bh_err_result(err);
	return arch_restore(machine, saved, err);
}

struct page_areas kvm_memory(struct engine *engine)
{
	struct machine *machine = machine_of(engine);
	const struct ram *ram = &machine->ram;

	return (struct page_areas){ { { ram->base, ram->size / VM_PAGE_BYTES },
				      { ram->spare.host, ram->spare_exposed / VM_PAGE_BYTES } } };
}

/* Whoever writes to a page makes it private: the guest, a device, or KVM itself. */
int kvm_find_changes(struct engine *engine, uint64_t *changed, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);
	struct page_areas ram = kvm_memory(&machine->engine);
	int fd = machine->config->pagemap_fd;

	return pages_find_private(fd, ram.parts[0], changed, 0, err)
		       ?: pages_find_private(fd, ram.parts[1], changed, ram.parts[0].pages, err);
}
