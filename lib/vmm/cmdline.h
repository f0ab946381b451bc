/* The guest kernel's command line, for every engine. No tenant's text ever goes on it. */
#pragma once

#include "protocol/vm.h"

/* Returns the command line, which the caller frees. The kernel starts so many vCPUs. */
char *vm_kernel_cmdline(enum vm_engine engine, unsigned vcpus, bool mitigations, bool debug);

/* Returns the part that depends on the architecture, whose folder defines this. */
const char *arch_kernel_cmdline(enum vm_engine engine);
