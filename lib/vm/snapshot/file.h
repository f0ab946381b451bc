/* A snapshot's machine file: a header with a version and a checksum, and then a snapshot.Machine.
 */
#pragma once

#include "vm/snapshot/snapshot.h"

#define MACHINE_FILE_BYTES_MAX (64 * BH_MIB)

void machine_file_encode(const Snapshot__Machine *machine, struct bh_buf *out);

/* Checks everything that the supervisor acts on, whoever wrote the bytes. */
int machine_file_decode(const struct bh_buf *bytes, Snapshot__Machine **out, struct bh_err *err);

/* Says whether a name can be given to QEMU as a machine type, and could add no option. */
bool machine_file_is_board(const char *name);

/* Creates a file whose name starts with prefix and is new. Returns its descriptor, for writing. */
int snapshot_create_file(int dir_fd, const char *prefix, char **name, struct bh_err *err);
