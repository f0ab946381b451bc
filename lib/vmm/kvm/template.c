#include "vmm/kvm/template.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file_io.h"
#include "base/message.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/extents.h"

#define MAGIC "bhkvm\0\0\0"
#define FORMAT_VERSION 2
#define STATE_SIZE_MAX (16 * BH_MIB)

/* The state file, in the host's byte order: this, then the extents, arch, serial port and slots. */
struct header {
	char magic[8];
	uint32_t version;
	uint32_t vcpus;
	uint64_t memory_bytes;
	uint64_t spare_bytes;
	uint64_t checksum; /* of what follows */
};

static struct header describe(const struct machine *machine, const uint8_t *body, size_t size)
{
	return (struct header){
		.magic = MAGIC,
		.version = FORMAT_VERSION,
		.vcpus = machine->config->vcpus,
		.memory_bytes = machine->ram.size,
		.spare_bytes = machine->ram.spare.size,
		.checksum = bh_checksum(body, size),
	};
}

int machine_save_template(struct machine *machine, int memory_fd, int state_fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf devices = { 0 };
	bh_auto(bh_message_freep) Machine__Kvm *cpus = bh_message_new(&machine__kvm__descriptor);
	bh_auto(bh_buf_free) struct bh_buf body = { 0 };
	struct header header;

	/* Devices stop first, so that none changes memory or interrupts after those are saved. */
	bh_buf_append(&devices, &machine->serial.registers, sizeof(machine->serial.registers));
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		if (machine->slots[slot].device)
			virtio_mmio_save(&machine->slots[slot], &devices);
	/* Reading a vCPU's state can make KVM write to memory, so memory is last. */
	if (arch_save(machine, cpus, err) < 0)
		return bh_wrap(err, "save the vCPUs");
	if (extents_save(machine->ram.base, machine->ram.size, machine->config->pagemap_fd,
			 memory_fd, &body, err) < 0)
		return bh_wrap(err, "save the guest's memory");
	bh_buf_add_le32(&body, machine__kvm__get_packed_size(cpus));
	bh_message_pack(cpus, &body);
	bh_buf_append(&body, devices.data, devices.size);
	header = describe(machine, body.data, body.size);
	if (bh_write_at(state_fd, &header, sizeof(header), 0, err) < 0 ||
	    bh_write_at(state_fd, body.data, body.size, sizeof(header), err) < 0)
		return bh_wrap(err, "save the machine's state");
	return 0;
}

static int check_header(const struct machine *machine, struct bh_reader *in, struct bh_err *err)
{
	struct header saved, ours;

	bh_read(in, &saved, sizeof(saved));
	ours = describe(machine, in->next, in->left);
	if (memcmp(&saved, &ours, offsetof(struct header, vcpus)) != 0)
		return bh_refuse(err, ESTALE, "it is not in format %d", FORMAT_VERSION);
	if (saved.checksum != ours.checksum)
		return bh_refuse(err, EBADMSG, "its state is damaged");
	if (memcmp(&saved, &ours, sizeof(ours)) != 0)
		return bh_refuse(err, ESTALE, "it is of a machine of another size");
	return 0;
}

static int restore_vcpus(struct machine *machine, struct bh_reader *in, struct bh_err *err)
{
	uint32_t size = bh_read_le32(in);
	const uint8_t *packed = bh_read_view(in, size);
	bh_auto(bh_message_freep) Machine__Kvm *cpus =
		packed ? machine__kvm__unpack(NULL, size, packed) : NULL;

	if (!cpus)
		return bh_refuse(err, EBADMSG, "its state is damaged");
	return arch_adopt_processor(machine, cpus, err) ?: arch_restore(machine, cpus, err);
}

/* A snapshot outlives the template, so its first layer takes all that the template has mapped. */
static int restore_memory(struct machine *machine, struct bh_reader *in, struct bh_err *err)
{
	struct engine_machine *config = machine->config;
	struct bh_reader list = *in;

	if (extents_restore(machine->ram.base, machine->ram.size, config->template_memory_fd,
			    config->share_pages, in, err) < 0)
		return bh_err_result(err);
	if (config->savable)
		extents_mark_unsaved(&list, &config->snapshots.map);
	else if (config->share_pages && !config->for_template && !config->has_disk)
		machine->trim.original =
			extents_map_again(machine->ram.size, config->template_memory_fd, list);
	return 0;
}

static int restore_devices(struct machine *machine, struct bh_reader *in, struct bh_err *err)
{
	bh_read(in, &machine->serial.registers, sizeof(machine->serial.registers));
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		if (machine->slots[slot].device &&
		    virtio_mmio_restore(&machine->slots[slot], in, err) < 0)
			return bh_err_result(err);
	if (in->overrun || in->left > 0)
		return bh_refuse(err, EBADMSG, "it is of a machine with other devices");
	return 0;
}

int machine_restore_template(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;
	bh_auto(bh_freep) uint8_t *state = NULL;
	struct bh_reader in;
	struct stat file;

	if (fstat(config->template_state_fd, &file) < 0)
		return bh_fail(err, errno, "inspect its state");
	if ((uint64_t)file.st_size > STATE_SIZE_MAX)
		return bh_refuse(err, EBADMSG, "its state is damaged");
	state = bh_alloc(file.st_size + 1, 1);
	in = (struct bh_reader){ state, file.st_size };
	if (bh_read_at(config->template_state_fd, state, in.left, 0, err) < 0 ||
	    check_header(machine, &in, err) < 0 || restore_memory(machine, &in, err) < 0 ||
	    restore_vcpus(machine, &in, err) < 0)
		return bh_err_result(err);
	return restore_devices(machine, &in, err);
}
