/* The guest as a whole: what is done once at boot, and once for each clone of a template. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

#define GUEST_CGROUP_ROOT "/sys/fs/cgroup"

/* An empty directory, on which each container's root is put together in its own namespace. */
#define GUEST_STAGE "/stage"

/* Whether this is the first process of a kernel that has just unpacked our initramfs. */
bool guest_is_new(void);

/* Whether this program is already running as the first process. */
bool guest_is_running(void);

/* Does the part of the boot that depends on no tenant, and so can be saved in a template. */
int guest_boot(struct bh_err *err);

/* Makes the guest unlike every other clone, and mounts the share. */
int guest_setup(const Agent__SetupRequest *request, struct bh_err *err);

/* Mixes the host's bytes into the kernel's generator, whose next output depends on them. */
int guest_reseed(const ProtobufCBinaryData *entropy, struct bh_err *err);

/*
 * Logs the error and ends the VM. Exiting would cause a panic, whose output would hide the message.
 */
_Noreturn void guest_abort(const struct bh_err *err);
