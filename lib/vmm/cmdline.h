/* The guest kernel's command line, for every engine. No tenant's text ever goes on it. */
#pragma once

#include "vm/vm.h"

/* The console is a 16550 at 0x3f8, IRQ 4. A panic reboots at once. The caller frees the result. */
char *vm_kernel_cmdline(enum vm_engine engine, bool mitigations, bool debug);

/*
 * Whether a guest's kernel should guard itself against speculative execution. It does as the host's
 * kernel does, which is what a container would have under runc.
 */
bool vm_wants_mitigations(enum vm_engine engine);
bool vm_cmdline_disables_mitigations(const char *cmdline);
