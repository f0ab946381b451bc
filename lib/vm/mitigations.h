/* Decides whether a guest's kernel guards itself against speculative execution. */
#pragma once

#include "protocol/vm.h"

/* Returns what the host's kernel does, which is what a container would have under runc. */
bool vm_wants_mitigations(enum vm_engine engine);

/* Reads a kernel's command line, where the last setting holds and "--" ends the settings. */
bool vm_cmdline_disables_mitigations(const char *cmdline);
