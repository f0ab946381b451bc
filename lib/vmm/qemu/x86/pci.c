#include "vmm/qemu/pci.h"

#include <inttypes.h>
#include <linux/pci_regs.h>
#include <linux/virtio_pci.h>
#include <stdarg.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/message.h"
#include "virtio/device.h"

#define ADDRESS_PORT 0xcf8
#define DATA_PORT 0xcfc
#define ADDRESS_ENABLE UINT32_C(0x80000000)
#define BRIDGE_SLOT 2

/* The Q35's hot-plug controller: see QEMU's docs/specs/acpi_pci_hotplug.rst. */
#define EJECT_PORT 0xcc8
#define BUS_SELECT_PORT 0xcd0
#define HOT_PLUG_BUSES 2 /* the bridge is one of them, and nothing can leave the other */

/* QEMU gives every virtio device these. */
#define MSIX_BAR PCI_BASE_ADDRESS_1
#define COMMON_BAR PCI_BASE_ADDRESS_4

#define CAPABILITIES_MAX 48
#define VECTORS_MAX 32
#define OFFSET_MAX 4096
#define REPLY_BYTES_MAX 4096

#define CONFIGURATION MACHINE__PCI_WRITE__SPACE__CONFIGURATION
#define MSIX_TABLE MACHINE__PCI_WRITE__SPACE__MSIX_TABLE
#define COMMON MACHINE__PCI_WRITE__SPACE__VIRTIO_COMMON

static void take_reply(struct pci_session *session, const char *line)
{
	const char *value = bh_skip_prefix(line, "OK");

	session->replies_due -= session->replies_due > 0;
	if (value)
		session->value = strtoull(value, NULL, 16);
	else
		bh_err_set(&session->failure, EIO, false, "QEMU says %.100s", line);
}

static void on_socket(struct bh_watch *watch, uint32_t events)
{
	struct pci_session *session = bh_container_of(watch, struct pci_session, socket);
	struct bh_buf *input = &session->input;
	ssize_t got = bh_receive(watch->fd, bh_buf_reserve(input, REPLY_BYTES_MAX), REPLY_BYTES_MAX,
				 NULL, MSG_DONTWAIT);
	uint8_t *end;

	if (got == -EAGAIN)
		return;
	if (got <= 0 || input->size > REPLY_BYTES_MAX) {
		bh_err_set(&session->failure, EPIPE, false, "QEMU has stopped answering");
		return;
	}
	bh_buf_commit(input, got);
	while (input->size > 0 && (end = memchr(input->data, '\n', input->size))) {
		*end = '\0';
		take_reply(session, bh_buf_text(input));
		bh_buf_consume(input, end + 1 - input->data);
	}
}

/* Runs one of qtest's commands, and returns the number in its reply. */
static bh_printf(2) uint32_t run(struct pci_session *session, const char *format, ...)
{
	bh_auto(bh_freep) char *line = NULL;
	va_list arguments;

	if (session->failure.code)
		return 0;
	va_start(arguments, format);
	line = bh_vformat(format, arguments);
	va_end(arguments);
	session->replies_due++;
	bh_send(session->socket.fd, line, strlen(line), NULL, 0);
	while (session->replies_due > 0 && !session->failure.code)
		bh_loop_run_once(session->loop, BH_FOREVER);
	return session->failure.code ? 0 : session->value;
}

static uint32_t read_port(struct pci_session *session, unsigned port)
{
	return run(session, "inl %#x\n", port);
}

static void write_port(struct pci_session *session, unsigned port, uint32_t value)
{
	run(session, "outl %#x %#x\n", port, value);
}

/* One device, and where its registers are. */
struct device {
	struct pci_session *session;
	uint32_t selection;
	uint64_t bases[COMMON + 1]; /* by space, once they have been looked up */
	Machine__PciDevice *record;
};

static struct device find_device(struct pci_session *session, unsigned bus,
				 struct pci_address address)
{
	return (struct device){ session, ADDRESS_ENABLE | bus << 16 | address.slot << 11 |
						 address.function << 8 };
}

static char suffix_of(unsigned size)
{
	return size == 1 ? 'b' : size == 2 ? 'w' : 'l';
}

/* Returns the port at which a register of the configuration space can now be reached. */
static unsigned select_configuration(const struct device *device, unsigned offset)
{
	write_port(device->session, ADDRESS_PORT, device->selection | (offset & 0xfc));
	return DATA_PORT + offset % 4;
}

static uint32_t get_configuration(const struct device *device, unsigned offset, unsigned size)
{
	return run(device->session, "in%c %#x\n", suffix_of(size),
		   select_configuration(device, offset));
}

static uint64_t base_of(struct device *device, Machine__PciWrite__Space space)
{
	unsigned bar = space == COMMON ? COMMON_BAR : MSIX_BAR;
	uint64_t *base = &device->bases[space];

	if (*base)
		return *base;
	*base = get_configuration(device, bar, 4);
	if (*base & PCI_BASE_ADDRESS_MEM_TYPE_64)
		*base |= (uint64_t)get_configuration(device, bar + 4, 4) << 32;
	return *base &= PCI_BASE_ADDRESS_MEM_MASK;
}

static uint32_t get(struct device *device, Machine__PciWrite__Space space, unsigned offset,
		    unsigned size)
{
	if (space == CONFIGURATION)
		return get_configuration(device, offset, size);
	return run(device->session, "read%c %#" PRIx64 "\n", suffix_of(size),
		   base_of(device, space) + offset);
}

static void put(struct device *device, Machine__PciWrite__Space space, unsigned offset,
		unsigned size, uint32_t value)
{
	if (space == CONFIGURATION)
		run(device->session, "out%c %#x %#x\n", suffix_of(size),
		    select_configuration(device, offset), value);
	else
		run(device->session, "write%c %#" PRIx64 " %#x\n", suffix_of(size),
		    base_of(device, space) + offset, value);
}

void pci_begin(struct pci_session *session, struct bh_loop *loop, int qtest_fd, size_t replies_due)
{
	struct device bridge = find_device(session, 0, (struct pci_address){ BRIDGE_SLOT });

	*session = (struct pci_session){ loop, { qtest_fd, on_socket }, replies_due };
	bh_loop_add(loop, &session->socket, EPOLLIN, &session->failure);
	session->guest_selection = read_port(session, ADDRESS_PORT);
	session->bus = get_configuration(&bridge, PCI_SECONDARY_BUS, 1) & 0xff;
}

int pci_end(struct pci_session *session, struct bh_err *err)
{
	write_port(session, ADDRESS_PORT, session->guest_selection);
	bh_loop_remove(session->loop, &session->socket);
	bh_buf_free(&session->input);
	if (!session->failure.code)
		return 0;
	*err = session->failure;
	return bh_wrap(err, "reach the guest's devices");
}

static void note(struct device *device, Machine__PciWrite__Space space, unsigned offset,
		 unsigned size, uint32_t value)
{
	Machine__PciWrite *write = bh_message_new(&machine__pci_write__descriptor);
	Machine__PciDevice *record = device->record;

	write->space = space;
	write->offset = offset;
	write->size = size;
	write->value = value;
	record->writes = bh_realloc(record->writes, record->n_writes + 1, sizeof(write));
	record->writes[record->n_writes++] = write;
}

/* Records a register as it stands, and returns its value. */
static uint32_t keep(struct device *device, Machine__PciWrite__Space space, unsigned offset,
		     unsigned size)
{
	uint32_t value = get(device, space, offset, size);

	note(device, space, offset, size, value);
	return value;
}

/* Writes one of the registers that choose what others mean, both now and in the record. */
static void choose(struct device *device, unsigned offset, unsigned size, uint32_t value)
{
	put(device, COMMON, offset, size, value);
	note(device, COMMON, offset, size, value);
}

static void record_interrupts(struct device *device)
{
	unsigned at = get_configuration(device, PCI_CAPABILITY_LIST, 1), vectors;

	for (int i = 0; at && get_configuration(device, at, 1) != PCI_CAP_ID_MSIX; i++)
		at = i < CAPABILITIES_MAX ? get_configuration(device, at + PCI_CAP_LIST_NEXT, 1)
					  : 0;
	if (!at)
		return;
	vectors = (get_configuration(device, at + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_QSIZE) + 1;
	for (unsigned offset = 0; offset < bh_min(vectors, VECTORS_MAX) * PCI_MSIX_ENTRY_SIZE;
	     offset += 4)
		keep(device, MSIX_TABLE, offset, 4);
	keep(device, CONFIGURATION, at + PCI_MSIX_FLAGS, 2);
}

static void record_queue(struct device *device, unsigned index)
{
	choose(device, VIRTIO_PCI_COMMON_Q_SELECT, 2, index);
	keep(device, COMMON, VIRTIO_PCI_COMMON_Q_SIZE, 2);
	keep(device, COMMON, VIRTIO_PCI_COMMON_Q_MSIX, 2);
	for (unsigned at = VIRTIO_PCI_COMMON_Q_DESCLO; at <= VIRTIO_PCI_COMMON_Q_USEDHI; at += 4)
		keep(device, COMMON, at, 4);
	if (get(device, COMMON, VIRTIO_PCI_COMMON_Q_ENABLE, 2))
		note(device, COMMON, VIRTIO_PCI_COMMON_Q_ENABLE, 2, 1);
}

/* Follows the order in which a driver starts a device (virtio 1.2, section 3.1.1). */
static void record_virtio(struct device *device)
{
	uint32_t status = get(device, COMMON, VIRTIO_PCI_COMMON_STATUS, 1);
	uint32_t chosen_half = get(device, COMMON, VIRTIO_PCI_COMMON_GFSELECT, 4);
	uint32_t chosen_queue = get(device, COMMON, VIRTIO_PCI_COMMON_Q_SELECT, 2);
	uint32_t queues = get(device, COMMON, VIRTIO_PCI_COMMON_NUMQ, 2);

	for (unsigned half = 0; half < 2; half++) {
		choose(device, VIRTIO_PCI_COMMON_GFSELECT, 4, half);
		keep(device, COMMON, VIRTIO_PCI_COMMON_GF, 4);
	}
	note(device, COMMON, VIRTIO_PCI_COMMON_STATUS, 1, status & ~VIRTIO_CONFIG_S_DRIVER_OK);
	keep(device, COMMON, VIRTIO_PCI_COMMON_MSIX, 2);
	for (unsigned index = 0; index < bh_min(queues, VIRTIO_QUEUES_MAX); index++)
		record_queue(device, index);
	keep(device, COMMON, VIRTIO_PCI_COMMON_DFSELECT, 4);
	choose(device, VIRTIO_PCI_COMMON_GFSELECT, 4, chosen_half);
	choose(device, VIRTIO_PCI_COMMON_Q_SELECT, 2, chosen_queue);
	if (status & VIRTIO_CONFIG_S_DRIVER_OK)
		note(device, COMMON, VIRTIO_PCI_COMMON_STATUS, 1, status);
}

void pci_record(struct pci_session *session, struct pci_address address, Machine__PciDevice *out)
{
	struct device device = find_device(session, session->bus, address);

	device.record = out;
	for (unsigned bar = PCI_BASE_ADDRESS_0; bar <= PCI_BASE_ADDRESS_5; bar += 4)
		keep(&device, CONFIGURATION, bar, 4);
	keep(&device, CONFIGURATION, PCI_CACHE_LINE_SIZE, 2);
	keep(&device, CONFIGURATION, PCI_INTERRUPT_LINE, 1);
	if (!(keep(&device, CONFIGURATION, PCI_COMMAND, 2) & PCI_COMMAND_MEMORY))
		return;
	record_interrupts(&device);
	record_virtio(&device);
}

void pci_replay(struct pci_session *session, struct pci_address address,
		const Machine__PciDevice *saved)
{
	struct device device = find_device(session, session->bus, address);

	for (size_t i = 0; i < saved->n_writes; i++) {
		const Machine__PciWrite *write = saved->writes[i];

		if (write->space < CONFIGURATION || write->space > COMMON ||
		    write->offset >= OFFSET_MAX) {
			bh_err_set(&session->failure, EBADMSG, false,
				   "a device's state is damaged");
			return;
		}
		put(&device, write->space, write->offset, write->size, write->value);
	}
}

void pci_eject(struct pci_session *session, uint32_t slots)
{
	uint32_t guest_bus = read_port(session, BUS_SELECT_PORT);

	for (unsigned bus = 0; bus < HOT_PLUG_BUSES; bus++) {
		write_port(session, BUS_SELECT_PORT, bus);
		for (unsigned slot = 0; slot < 32; slot++)
			if (slots >> slot & 1)
				write_port(session, EJECT_PORT, UINT32_C(1) << slot);
	}
	write_port(session, BUS_SELECT_PORT, guest_bus);
}
