/* Asks the processor which one it is. */
#include <cpuid.h>

#include "../selftest.h"

uint8_t cpu_hardware_id(void)
{
	unsigned eax, ebx, ecx, edx;

	__cpuid(1, eax, ebx, ecx, edx);
	return ebx >> 24; /* the APIC id */
}
