/* Prints the rate of this host's time-stamp counter in kHz, for the lab's kernel. */
#include <inttypes.h>
#include <stdio.h>

#include "vmm/x86/tsc.h"

int main(void)
{
	return printf("%" PRIu64 "\n", tsc_measure_khz()) < 0;
}
