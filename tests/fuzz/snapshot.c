/* A snapshot that holds anything at all, read as the supervisor and then as the jail reads it. */
#include <sys/mman.h>

#include "base/log.h"
#include "base/message.h"
#include "fuzz.h"
#include "virtio/mem.h"
#include "virtio/mmio.h"
#include "virtio/vsock.h"
#include "vm/snapshot/file.h"
#include "vmm/snapshot/pages.h"

#define AREA_PAGES 8
#define LAYER_PAGES 6

static struct bh_loop *loop;
static struct page_areas ram;
static struct guest_mem mem;
static int layer_fds[VM_LAYERS_MAX];
static struct bh_err err;

/* Each area has a guard page after it. */
static uint8_t *map_area(void)
{
	uint8_t *host = mmap(NULL, (AREA_PAGES + 1) * VM_PAGE_BYTES, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mprotect(host, AREA_PAGES * VM_PAGE_BYTES, PROT_READ | PROT_WRITE) < 0)
		abort();
	return host;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	int fd = memfd_create("layer", MFD_CLOEXEC);

	bh_log_config.fd = -1;
	ram = (struct page_areas){ { { map_area(), AREA_PAGES }, { map_area(), AREA_PAGES } } };
	for (size_t i = 0; i < VM_LAYERS_MAX; i++)
		layer_fds[i] = fd;
	if (ftruncate(fd, LAYER_PAGES * VM_PAGE_BYTES) < 0 || bh_loop_new(&loop, &err) < 0 ||
	    guest_mem_add(&mem, 0, AREA_PAGES * VM_PAGE_BYTES, ram.parts[0].host, &err) < 0)
		abort();
	return 0;
}

/* Whatever loads must also make a sound snapshot again. */
static void load_memory(const Machine__PageMap *stored)
{
	bh_auto(page_map_free) struct page_map map = { 0 }, next = { 0 };
	const uint64_t changed = 0x1248;

	while (map.layer_count < VM_LAYERS_MAX)
		map.layer_pages[map.layer_count++] = LAYER_PAGES;
	if (page_map_decode(&map, stored, &err) < 0 || pages_copy(&ram, &map, layer_fds, &err) < 0)
		return;
	pages_survey(&ram, &map, &changed, &next);
	page_map_add_layer(&next, 0);
	if (next.pages != pages_count(&ram) || next.layer_count > VM_LAYERS_MAX)
		abort();
}

static void ignore_interrupt(void *context, unsigned line)
{
}

static void load_device(const Machine__MmioSlot *slot)
{
	const struct guest_mem_region spare = { BH_GIB, VIRTIO_MEM_SECTION_BYTES };
	bh_auto(virtio_device_freep) struct virtio_device *device =
		slot->number % 2 ? virtio_mem_new(loop, &spare) : virtio_vsock_new(loop);
	struct virtio_mmio mmio = { 0 };

	if (virtio_mmio_attach(&mmio, device, &mem, (struct virtio_mmio_line){ ignore_interrupt },
			       &err) < 0)
		abort();
	if (slot->number % 2)
		virtio_mem_offer(device, spare.size);
	virtio_mmio_restore(&mmio, &(struct bh_reader){ slot->state.data, slot->state.len }, &err);
	virtio_mmio_detach(&mmio);
}

static void load_state(const uint8_t *data, size_t size)
{
	bh_auto(bh_message_freep) Machine__State *state = machine__state__unpack(NULL, size, data);

	if (state)
		load_memory(state->memory);
	for (size_t i = 0; state && state->kvm && i < state->kvm->n_slots; i++)
		load_device(state->kvm->slots[i]);
}

/* The input is tried as each of the three nested forms, so that no checksum stands in the way. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_message_freep) Snapshot__Machine *body =
		snapshot__machine__unpack(NULL, size, data);
	bh_auto(bh_message_freep) Snapshot__Machine *machine = NULL;
	bh_auto(bh_buf_free) struct bh_buf file = { 0 };

	if (body)
		machine_file_encode(body, &file);
	else
		bh_buf_append(&file, data, size);
	if (machine_file_decode(&file, &machine, &err) == 0)
		load_state(machine->state.data, machine->state.len);
	else
		load_state(data, size);
	return 0;
}
