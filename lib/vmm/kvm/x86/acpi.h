/* The ACPI tables of a hardware-reduced machine: its CPUs, serial port and virtio-mmio slots. */
#pragma once

#include "base/buffer.h"

/* What the guest writes to LAYOUT_SLEEP_PORT to power off: SLP_EN, with _S5's sleep type. */
#define ACPI_SLEEP_TYPE_OFF 5
#define ACPI_POWER_OFF (1 << 5 | ACPI_SLEEP_TYPE_OFF << 2)

struct acpi_machine {
	unsigned vcpus;
	unsigned slots;
	int hidden_slot; /* absent until LAYOUT_REVEAL_IRQ is raised; -1 for none */
};

/* Fills an empty buffer with what belongs at LAYOUT_ACPI_GPA. It starts with the root pointer. */
void acpi_build(const struct acpi_machine *machine, struct bh_buf *out);
