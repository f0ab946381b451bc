/*
 * A sandbox's disk. It is plugged in and mounted for the first container whose root is on it, and
 * sandbox_stop leaves its file system clean. Every call may block, and may come from any thread.
 */
#pragma once

#include "protocol/disk.pb-c.h"
#include "protocol/sandbox.pb-c.h"
#include "sandbox/sandbox.h"

/*
 * Has a sandbox that started with a disk go on with other layers of the same content, as
 * vm_set_disk does. The guest must be ready, or be a restored one that has yet to run.
 */
int sandbox_set_disk(struct sandbox *sandbox, const Sandbox__V1__Disk *layers, struct bh_err *err);

/* Asks the guest how full the file system is. The caller frees *out with bh_message_free. */
int sandbox_measure_disk(struct sandbox *sandbox, Disk__Usage **out, struct bh_err *err);

/* Has the next sandbox_stop end the guest without writing its disk out. */
void sandbox_abandon_disk(struct sandbox *sandbox);
