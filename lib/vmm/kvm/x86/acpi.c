#include "vmm/kvm/x86/acpi.h"

#include <stdio.h>

#include "vmm/kvm/serial.h"
#include "vmm/kvm/x86/aml.h"
#include "vmm/kvm/x86/layout.h"

#define OEM_ID "BLKHD "
#define packed __attribute__((packed))

/* ACPI 6.5, section 5.2. */
struct packed root_pointer {
	char signature[8];
	uint8_t checksum;
	char oem_id[6];
	uint8_t revision;
	uint32_t rsdt_gpa;
	uint32_t size;
	uint64_t xsdt_gpa;
	uint8_t extended_checksum;
	uint8_t reserved[3];
};

struct packed header {
	char signature[4];
	uint32_t size;
	uint8_t revision;
	uint8_t checksum;
	char oem_id[6];
	char oem_table_id[8];
	uint32_t oem_revision;
	char creator_id[4];
	uint32_t creator_revision;
};

struct packed address {
	uint8_t space, bit_width, bit_offset, access_size;
	uint64_t address;
};

/* What follows the header. A hardware-reduced machine leaves most of it zero. */
struct packed fadt {
	uint8_t unused_0[73];
	uint16_t boot_flags;
	uint8_t unused_1;
	uint32_t flags;
	struct address reset_register;
	uint8_t reset_value;
	uint8_t unused_2[11];
	uint64_t dsdt_gpa;
	uint8_t unused_3[96];
	struct address sleep_control_register;
	struct address sleep_status_register;
	char hypervisor_id[8];
};
_Static_assert(sizeof(struct header) + sizeof(struct fadt) == 276, "the size of a revision 6 FADT");

enum {
	BOOT_NO_VGA = 1 << 2,
	BOOT_NO_MSI = 1 << 3,
	BOOT_NO_CMOS_CLOCK = 1 << 5,

	FADT_NO_POWER_BUTTON = 1 << 4,
	FADT_NO_SLEEP_BUTTON = 1 << 5,
	FADT_HAS_RESET_REGISTER = 1 << 10,
	FADT_HARDWARE_REDUCED = 1 << 20,

	STATUS_WORKING = 0x0f,
	NOTIFY_BUS_CHECK = 0,
};

struct packed madt_cpu {
	uint8_t type, size, processor_id, apic_id;
	uint32_t enabled;
};

struct packed madt_ioapic {
	uint8_t type, size, id, reserved;
	uint32_t gpa;
	uint32_t first_line;
};

/* Returns the byte that makes the data sum to zero. */
static uint8_t checksum(const void *data, size_t size)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum -= ((const uint8_t *)data)[i];
	return sum;
}

/* Returns the table's address. */
static uint64_t add_table(struct bh_buf *out, const char *signature, uint8_t revision,
			  const void *body, size_t size)
{
	uint64_t gpa = LAYOUT_ACPI_GPA + out->size;
	struct header header = {
		.size = sizeof(header) + size,
		.revision = revision,
		.oem_id = OEM_ID,
		.oem_table_id = "BULKHEAD",
		.creator_id = "BLKH",
	};

	memcpy(header.signature, signature, sizeof(header.signature));
	header.checksum = checksum(&header, sizeof(header)) + checksum(body, size);
	bh_buf_append(out, &header, sizeof(header));
	bh_buf_append(out, body, size);
	return gpa;
}

static struct bh_buf identify(const char *hardware_id, unsigned number)
{
	struct bh_buf body = { 0 };

	aml_name_string(&body, "_HID", hardware_id);
	aml_name_byte(&body, "_UID", number);
	return body;
}

static void describe_serial_port(struct bh_buf *out)
{
	struct bh_buf body = identify("PNP0501", 0), resources = { 0 };

	aml_resource_ports(&resources, LAYOUT_SERIAL_PORT, SERIAL_PORT_COUNT);
	aml_resource_interrupt(&resources, LAYOUT_SERIAL_IRQ);
	aml_name_resources(&body, "_CRS", &resources);
	aml_device(out, "COM1", &body);
}

static void describe_slot(struct bh_buf *out, unsigned slot, bool hidden)
{
	struct bh_buf body = identify("LNRO0005", slot), resources = { 0 }, status = { 0 };
	char name[5];

	aml_resource_memory(&resources, LAYOUT_SLOT_GPA(slot), LAYOUT_SLOT_SIZE);
	aml_resource_interrupt(&resources, LAYOUT_SLOTS_IRQ + slot);
	aml_name_resources(&body, "_CRS", &resources);
	if (hidden) {
		aml_return(&status, "SEEN");
		aml_method(&body, "_STA", 0, &status);
	}
	snprintf(name, sizeof(name), "VR%02X", (uint8_t)slot);
	aml_device(out, name, &body);
}

/*
 * Describes a slot that appears later. Linux rescans only a container, on a notice from a Generic
 * Event Device (section 5.6.9).
 */
static void describe_hidden_slot(struct bh_buf *out, unsigned slot)
{
	struct bh_buf container = identify("ACPI0004", 0), events = identify("ACPI0013", 0);
	struct bh_buf resources = { 0 }, reveal = { 0 };

	aml_name_byte(out, "SEEN", 0);
	describe_slot(&container, slot, true);
	aml_device(out, "LATE", &container);

	aml_resource_interrupt(&resources, LAYOUT_REVEAL_IRQ);
	aml_name_resources(&events, "_CRS", &resources);
	aml_store(&reveal, STATUS_WORKING, "SEEN");
	aml_notify(&reveal, "LATE", NOTIFY_BUS_CHECK);
	aml_method(&events, "_EVT", 1, &reveal);
	aml_device(out, "GED0", &events);
}

static uint64_t add_dsdt(struct bh_buf *out, const struct acpi_machine *machine)
{
	bh_auto(bh_buf_free) struct bh_buf code = { 0 };
	struct bh_buf devices = { 0 };

	describe_serial_port(&devices);
	for (unsigned slot = 0; slot < machine->slots; slot++)
		if ((int)slot == machine->hidden_slot)
			describe_hidden_slot(&devices, slot);
		else
			describe_slot(&devices, slot, false);
	aml_scope(&code, "_SB_", &devices);
	aml_name_package(&code, "_S5_", ACPI_SLEEP_TYPE_OFF);
	return add_table(out, "DSDT", 2, code.data, code.size);
}

static struct address byte_port(uint16_t port)
{
	return (struct address){ .space = 1, .bit_width = 8, .access_size = 1, .address = port };
}

static uint64_t add_fadt(struct bh_buf *out, uint64_t dsdt_gpa)
{
	struct fadt fadt = {
		.boot_flags = BOOT_NO_VGA | BOOT_NO_MSI | BOOT_NO_CMOS_CLOCK,
		.flags = FADT_NO_POWER_BUTTON | FADT_NO_SLEEP_BUTTON | FADT_HAS_RESET_REGISTER |
			 FADT_HARDWARE_REDUCED,
		.reset_register = byte_port(LAYOUT_RESET_PORT),
		.reset_value = 1,
		.dsdt_gpa = dsdt_gpa,
		.sleep_control_register = byte_port(LAYOUT_SLEEP_PORT),
		.sleep_status_register = byte_port(LAYOUT_SLEEP_PORT),
		.hypervisor_id = "BULKHEAD",
	};

	return add_table(out, "FACP", 6, &fadt, sizeof(fadt));
}

static uint64_t add_madt(struct bh_buf *out, unsigned vcpus)
{
	bh_auto(bh_buf_free) struct bh_buf body = { 0 };
	const uint32_t lapic_gpa_and_flags[] = { LAYOUT_LAPIC_GPA, 0 };
	struct madt_ioapic ioapic = { .type = 1, .size = sizeof(ioapic), .gpa = LAYOUT_IOAPIC_GPA };

	bh_buf_append(&body, lapic_gpa_and_flags, sizeof(lapic_gpa_and_flags));
	bh_buf_append(&body, &ioapic, sizeof(ioapic));
	for (unsigned i = 0; i < vcpus; i++) {
		struct madt_cpu cpu = { .size = sizeof(cpu), i, i, .enabled = 1 };

		bh_buf_append(&body, &cpu, sizeof(cpu));
	}
	return add_table(out, "APIC", 5, body.data, body.size);
}

void acpi_build(const struct acpi_machine *machine, struct bh_buf *out)
{
	struct root_pointer root = {
		.signature = "RSD PTR ",
		.oem_id = OEM_ID,
		.revision = 2,
		.size = sizeof(root),
	};
	uint64_t tables[2];

	bh_buf_append(out, &root, sizeof(root));
	tables[0] = add_fadt(out, add_dsdt(out, machine));
	tables[1] = add_madt(out, machine->vcpus);
	root.xsdt_gpa = add_table(out, "XSDT", 1, tables, sizeof(tables));
	root.checksum = checksum(&root, offsetof(struct root_pointer, size));
	root.extended_checksum = checksum(&root, sizeof(root));
	memcpy(out->data, &root, sizeof(root));
}
