/* The QEMU engine, as its own files share it. Others see only vmm/engine.h. */
#pragma once

#include "virtio/vhost_user.h"
#include "vmm/engine.h"
#include "vmm/qemu/code_cache.h"
#include "vmm/qemu/monitor.h"

struct qemu {
	struct engine engine;
	struct engine_machine *machine;
	struct monitor monitor;
	struct vhost_user *vsock, *fs, *added[ENGINE_SLOT_COUNT];
	struct virtio_device *_Atomic disk;
	struct code_cache code_cache;
	bool resumed;
	uint64_t added_bytes;

	/* Only for a savable machine. */
	struct page_areas ram;
	Machine__Qemu *lifted; /* the devices, while they are out of the machine */
	cpu_set_t added_vcpus;
};

static inline struct qemu *qemu_of(struct engine *engine)
{
	return bh_container_of(engine, struct qemu, engine);
}

/* Runs a command of the monitor, whose arguments are a JSON object. */
int qemu_call(struct qemu *qemu, const char *command, const char *arguments, struct bh_err *err);

/* Moves all but RAM, which QEMU leaves to us, into an empty buffer or out of a full one. */
int qemu_migrate(struct qemu *qemu, bool saving, struct bh_buf *state, struct bh_err *err);

/* Plugs in vsock, the share, and the disk if the machine has one. */
int qemu_plug_devices(struct qemu *qemu, struct bh_err *err);

/* This is the engine's add_vcpu. */
int qemu_add_vcpu(struct engine *engine, unsigned number, struct bh_err *err);
