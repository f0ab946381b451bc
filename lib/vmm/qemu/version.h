/* Which release a QEMU program is. */
#pragma once

/* Returns the major version, or 0 if the file does not say. */
unsigned qemu_major_version(const char *program);
