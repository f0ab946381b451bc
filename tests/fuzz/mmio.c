/* A guest that makes any access to a virtio-mmio slot, and rewrites its memory in between. */
#include <linux/virtio_mem.h>
#include <sys/mman.h>

#include "base/log.h"
#include "fuzz.h"
#include "virtio/balloon.h"
#include "virtio/mem.h"
#include "virtio/mmio.h"

#define RAM_SIZE (64 * BH_KIB)

enum step {
	STEP_LOAD,
	STEP_STORE,
	STEP_POKE,
	STEP_START,
	STEP_OFFER,
	STEP_KICK,
	STEP_SAVE,
	STEP_RESTORE,
	STEP_COUNT
};

static struct bh_loop *loop;
static struct guest_mem mem;
static struct guest_mem_region spare = { RAM_SIZE * 32, VIRTIO_MEM_SECTION_BYTES };
static struct virtio_mmio mmio;
static struct bh_err err;

static uint8_t *map(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	bh_log_config.fd = -1;
	spare.host = map(spare.size);
	if (bh_loop_new(&loop, &err) < 0 ||
	    guest_mem_add(&mem, 0, RAM_SIZE, map(RAM_SIZE), &err) < 0)
		abort();
	return 0;
}

static void store(uint64_t offset, uint32_t value)
{
	virtio_mmio_serve(&mmio,
			  &(struct virtio_mmio_access){ offset, (uint8_t *)&value, 4, true });
}

/* A correct start, which would take a fuzzer long to find. Every queue has the same rings. */
static void start(void)
{
	store(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	store(VIRTIO_MMIO_DRIVER_FEATURES, 1);
	for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++) {
		store(VIRTIO_MMIO_QUEUE_SEL, i);
		store(VIRTIO_MMIO_QUEUE_NUM, 2);
		store(VIRTIO_MMIO_QUEUE_AVAIL_LOW, 32);
		store(VIRTIO_MMIO_QUEUE_USED_LOW, 128);
		store(VIRTIO_MMIO_QUEUE_READY, 1);
	}
	store(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

/* A correct chain in those rings: a request about the spare memory, and a page for the device. */
static void offer(const uint8_t *choices)
{
	uint8_t *ram = mem.regions[0].host;
	const struct virtio_mem_req request = {
		.type = choices[0],
		.u.plug = { spare.gpa + choices[1] * VIRTIO_MEM_BLOCK_BYTES, choices[2] },
	};
	const struct vring_desc chain[] = { { 256, sizeof(request), VRING_DESC_F_NEXT, 1 },
					    { 4096, 4096, VRING_DESC_F_WRITE } };

	memcpy(ram, chain, sizeof(chain));
	memcpy(ram + 256, &request, sizeof(request));
	((struct vring_avail *)(ram + 32))->idx++;
}

static void ignore_interrupt(void *context, unsigned line)
{
}

static void restore(struct bh_reader *in)
{
	struct virtio_device *device = mmio.device;

	virtio_mmio_detach(&mmio);
	if (virtio_mmio_attach(&mmio, device, &mem, (struct virtio_mmio_line){ ignore_interrupt },
			       &err) < 0)
		abort();
	virtio_mmio_restore(&mmio, in, &err);
}

static void take_step(struct bh_reader *in)
{
	bh_auto(bh_buf_free) struct bh_buf saved = { 0 };
	enum step step = bh_read_u8(in) % STEP_COUNT;
	uint64_t offset = bh_read_le16(in) % 512;
	size_t size = bh_read_u8(in) % 9;
	uint8_t data[8] = { 0 };

	bh_read(in, data, size);
	if (step == STEP_LOAD || step == STEP_STORE) {
		virtio_mmio_serve(&mmio, &(struct virtio_mmio_access){ offset, data, size,
								       step == STEP_STORE });
	} else if (step == STEP_POKE) {
		memcpy(guest_mem_at(&mem, offset, size), data, size);
	} else if (step == STEP_START) {
		start();
	} else if (step == STEP_OFFER) {
		offer(data);
	} else if (step == STEP_KICK) {
		store(VIRTIO_MMIO_QUEUE_NOTIFY, size);
		bh_loop_run_once(loop, 0);
	} else if (step == STEP_SAVE) {
		virtio_mmio_save(&mmio, &saved);
		restore(&(struct bh_reader){ saved.data, saved.size });
	} else {
		restore(in);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bh_reader in = { data, size };
	bool balloon = bh_read_u8(&in) & 1;
	struct virtio_device *device =
		balloon ? virtio_balloon_new(loop) : virtio_mem_new(loop, &spare);

	memset(mem.regions[0].host, 0, RAM_SIZE);
	if (virtio_mmio_attach(&mmio, device, &mem, (struct virtio_mmio_line){ ignore_interrupt },
			       &err) < 0)
		abort();
	if (!balloon)
		virtio_mem_offer(device, spare.size / 2);
	while (!in.overrun)
		take_step(&in);
	virtio_mmio_detach(&mmio);
	virtio_device_free(device);
	return 0;
}
