/* Where things lie in the guest's physical addresses, I/O ports and interrupt lines. */
#pragma once

#include "base/macro.h"

#define LAYOUT_PAGE_SIZE UINT64_C(4096)

#define LAYOUT_REBOOT_FLAG_GPA 0x472 /* in the BIOS data area */
#define LAYOUT_START_INFO_GPA 0x6000
#define LAYOUT_LOW_RAM_END 0xa0000
#define LAYOUT_ACPI_GPA 0xe0000
#define LAYOUT_KERNEL_MIN_GPA BH_MIB

/* RAM leaves this range to devices. */
#define LAYOUT_GAP_GPA (3 * BH_GIB)
#define LAYOUT_GAP_END (4 * BH_GIB)
#define LAYOUT_SLOTS_GPA UINT64_C(0xd0000000)
/* A slot has two pages, which meet just before its register InterruptStatus: see slots.c. */
#define LAYOUT_SLOT_STRIDE (2 * LAYOUT_PAGE_SIZE)
#define LAYOUT_SLOT_SPLIT 0x60
#define LAYOUT_SLOT_SIZE 0x200
#define LAYOUT_SLOT_GPA(slot) \
	(LAYOUT_SLOTS_GPA + (slot)*LAYOUT_SLOT_STRIDE + LAYOUT_PAGE_SIZE - LAYOUT_SLOT_SPLIT)
#define LAYOUT_IOAPIC_GPA 0xfec00000
#define LAYOUT_LAPIC_GPA 0xfee00000
#define LAYOUT_TSS_GPA 0xfffbd000 /* three pages, just above KVM's identity map */

#define LAYOUT_SERIAL_PORT 0x3f8
#define LAYOUT_SLEEP_PORT 0x600
#define LAYOUT_RESET_PORT 0x601

#define LAYOUT_SERIAL_IRQ 4
#define LAYOUT_REVEAL_IRQ 5 /* makes the guest see the hidden slot */
#define LAYOUT_SLOTS_IRQ 6  /* the first; each slot has its own */
#define LAYOUT_SLOTS_MAX (24 - LAYOUT_SLOTS_IRQ)
