/* QEMU's command line. No tenant's text ever goes on it. */
#pragma once

#include "protocol/vm_control.h"

/* Names descriptor N as /fd/N. The result is for execve, and is never freed. */
char **qemu_command(char *program, const char *firmware_dir, const struct launch *launch);
