#include "vmm/kvm/slots.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/log.h"
#include "vmm/kvm/arch.h"

_Static_assert(SLOT_COUNT <= LAYOUT_SLOTS_MAX, "each slot needs an interrupt line");
_Static_assert(LAYOUT_SLOT_SPLIT == VIRTIO_MMIO_INTERRUPT_STATUS, "see struct shortcut");

static uint32_t read_register(struct virtio_mmio *mmio, uint64_t offset)
{
	uint32_t value;

	virtio_mmio_serve(mmio,
			  &(struct virtio_mmio_access){ offset, (uint8_t *)&value, sizeof(value) });
	return value;
}

static void write_register(struct virtio_mmio *mmio, uint64_t offset, uint32_t value)
{
	virtio_mmio_serve(mmio, &(struct virtio_mmio_access){ offset, (uint8_t *)&value,
							      sizeof(value), true });
}

static volatile uint32_t *shown(const struct shortcut *shortcut, uint64_t offset)
{
	return (void *)(shortcut->page + offset - LAYOUT_SLOT_SPLIT);
}

static bool is_nic(enum machine_slot slot)
{
	return slot >= SLOT_FIRST_NIC && slot < SLOT_FIRST_NIC + VM_NICS_MAX;
}

static int set_shortcut(struct machine *machine, enum machine_slot slot, bool open,
			struct bh_err *err)
{
	struct shortcut *shortcut = &machine->shortcuts[slot];
	struct guest_mem_region page = { LAYOUT_SLOT_GPA(slot) + LAYOUT_SLOT_SPLIT,
					 open ? LAYOUT_PAGE_SIZE : 0, shortcut->page };
	uint32_t flags = is_nic(slot) ? KVM_MEM_READONLY : 0;

	if (open != shortcut->open &&
	    ram_set_memslot(&machine->ram, shortcut->memslot, flags, page, err) < 0)
		return bh_err_result(err);
	shortcut->open = open;
	return 0;
}

/*
 * Says whether a slot's device interrupts often enough to get a shortcut. The others are seldom
 * kicked, and have settings that change.
 */
static bool is_busy(enum machine_slot slot)
{
	return slot != SLOT_BALLOON && slot != SLOT_MEM;
}

int slots_init(struct machine *machine, bool resuming, struct bh_err *err)
{
	uint8_t *pages = mmap(NULL, SLOT_COUNT * LAYOUT_PAGE_SIZE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return bh_fail(err, errno, "make room for the devices' registers");
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		machine->shortcuts[slot] = (struct shortcut){ pages + slot * LAYOUT_PAGE_SIZE,
							      machine->ram.memslot_count++ };
	return set_shortcut(machine, SLOT_VSOCK, resuming, err)
		       ?: set_shortcut(machine, SLOT_FS, resuming, err);
}

static void refresh(struct machine *machine, enum machine_slot slot)
{
	struct virtio_mmio *mmio = &machine->slots[slot];
	struct shortcut *shortcut = &machine->shortcuts[slot];
	struct bh_err err;

	if (!mmio->device || !is_busy(slot))
		return;
	*shown(shortcut, VIRTIO_MMIO_INTERRUPT_STATUS) = htole32(VIRTIO_MMIO_INT_VRING);
	for (size_t offset = VIRTIO_MMIO_STATUS; offset < VIRTIO_MMIO_CONFIG;
	     offset += sizeof(uint32_t))
		*shown(shortcut, offset) = read_register(mmio, offset);
	mmio->device->ops->read_config(mmio->device,
				       shortcut->page + VIRTIO_MMIO_CONFIG - LAYOUT_SLOT_SPLIT);
	if (set_shortcut(machine, slot, mmio->device->active, &err) < 0)
		bh_warn("%s: %s", mmio->device->ops->name, err.text);
}

void slots_refresh(struct machine *machine)
{
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		refresh(machine, slot);
}

/*
 * Resets a device whose driver wrote a status to the shortcut. A running device's status changes
 * only by a reset. The driver may have begun again since.
 */
static void notice_reset(struct virtio_mmio *mmio, const struct shortcut *shortcut)
{
	uint32_t status = *shown(shortcut, VIRTIO_MMIO_STATUS);

	if (!shortcut->open || status == read_register(mmio, VIRTIO_MMIO_STATUS))
		return;
	write_register(mmio, VIRTIO_MMIO_STATUS, 0);
	write_register(mmio, VIRTIO_MMIO_STATUS, status);
}

int slots_pause(struct machine *machine, struct bh_err *err)
{
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		struct virtio_mmio *mmio = &machine->slots[slot];

		if (!mmio->device)
			continue;
		notice_reset(mmio, &machine->shortcuts[slot]);
		if (virtio_mmio_pause(mmio, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

int slots_resume(struct machine *machine, struct bh_err *err)
{
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		if (machine->slots[slot].device &&
		    virtio_mmio_resume(&machine->slots[slot], err) < 0)
			return bh_err_result(err);
	slots_refresh(machine);
	return 0;
}

/* Lets KVM signal the device by itself, without a return to the vCPU's thread. */
static int wire_kicks(struct machine *machine, enum machine_slot slot, struct bh_err *err)
{
	const struct virtio_mmio *mmio = &machine->slots[slot];

	for (unsigned i = 0; i < mmio->device->ops->queue_count; i++) {
		struct kvm_ioeventfd kick = {
			.addr = LAYOUT_SLOT_GPA(slot) + VIRTIO_MMIO_QUEUE_NOTIFY,
			.len = sizeof(uint32_t),
			.datamatch = i,
			.fd = mmio->kick_fds[i],
			.flags = KVM_IOEVENTFD_FLAG_DATAMATCH,
		};

		if (kvm_call(machine->vm_fd, KVM_IOEVENTFD, &kick, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

/*
 * Has KVM drop acknowledgements of interrupts by itself. It signals an eventfd that nobody reads.
 */
static int drop_acknowledgements(struct machine *machine, enum machine_slot slot,
				 struct bh_err *err)
{
	struct kvm_ioeventfd sink = {
		.addr = LAYOUT_SLOT_GPA(slot) + VIRTIO_MMIO_INTERRUPT_ACK,
		.len = sizeof(uint32_t),
	};
	bh_auto(bh_closep) int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return bh_fail(err, errno, "create an eventfd");
	sink.fd = fd;
	return kvm_call(machine->vm_fd, KVM_IOEVENTFD, &sink, err);
}

/* An irqfd would be simpler, but KVM raises the line of one from a worker that it has to wake. */
static void raise_line(void *machine, unsigned number)
{
	arch_interrupt(machine, number);
}

int slots_fill(struct machine *machine, enum machine_slot slot, struct virtio_device *device,
	       struct bh_err *err)
{
	struct virtio_mmio *mmio = &machine->slots[slot];
	const struct virtio_mmio_line line = { raise_line, machine, LAYOUT_SLOTS_IRQ + slot };

	if (mmio->device)
		return bh_refuse(err, EBUSY, "slot %u is taken", slot);
	if (virtio_mmio_attach(mmio, device, &machine->ram.mem, line, err) < 0)
		return bh_err_result(err);
	if ((is_busy(slot) && slot != SLOT_FS && wire_kicks(machine, slot, err) < 0) ||
	    (is_nic(slot) && drop_acknowledgements(machine, slot, err) < 0)) {
		virtio_mmio_detach(mmio);
		return bh_wrap(err, "connect %s", device->ops->name);
	}
	return 0;
}

struct slot_access {
	struct machine *machine;
	enum machine_slot slot;
	struct virtio_mmio_access access;
};

static void serve(void *argument)
{
	struct slot_access *call = argument;
	struct virtio_mmio *mmio = &call->machine->slots[call->slot];

	notice_reset(mmio, &call->machine->shortcuts[call->slot]);
	virtio_mmio_serve(mmio, &call->access);
	refresh(call->machine, call->slot);
}

/* A vCPU serves its own requests for files, so that most need no other thread and no halt. */
static bool serve_file_kick(struct machine *machine, struct vcpu *vcpu, const uint8_t *data)
{
	uint32_t index = bh_read_le32(&(struct bh_reader){ data, sizeof(index) });

	return index >= VIRTIO_FS_QUEUES ||
	       virtio_workers_help(virtio_fs_workers(machine->config->fs), index,
				   (struct virtio_helper){ vcpu_run, vcpu });
}

bool slots_serve(struct machine *machine, struct vcpu *vcpu, struct kvm_run *exit)
{
	uint64_t offset = exit->mmio.phys_addr - LAYOUT_SLOT_GPA(0);
	struct slot_access call;

	if (offset >= SLOT_COUNT * LAYOUT_SLOT_STRIDE ||
	    offset % LAYOUT_SLOT_STRIDE >= LAYOUT_SLOT_SIZE) {
		memset(exit->mmio.data, 0xff, sizeof(exit->mmio.data));
		return true;
	}
	if (exit->mmio.phys_addr == LAYOUT_SLOT_GPA(SLOT_FS) + VIRTIO_MMIO_QUEUE_NOTIFY &&
	    exit->mmio.is_write && exit->mmio.len == sizeof(uint32_t))
		return serve_file_kick(machine, vcpu, exit->mmio.data);
	call = (struct slot_access){
		machine,
		offset / LAYOUT_SLOT_STRIDE,
		{ offset % LAYOUT_SLOT_STRIDE, exit->mmio.data, exit->mmio.len,
		  exit->mmio.is_write },
	};
	if (!is_busy(call.slot) && virtio_mmio_is_thread_safe(&call.access))
		serve(&call);
	else
		loop_call(&machine->calls, serve, &call);
	return true;
}
