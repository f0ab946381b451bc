/*
 * Saves and restores a running guest, inside bulkhead-vm: the part that all engines share. The
 * process can write to no file of a snapshot. It sends what it saves to the supervisor, which does.
 */
#pragma once

#include "protocol/vm_control.h"
#include "vmm/snapshot/pages.h"

struct engine;

struct snapshots {
	/* What the guest is restored from, until its devices are loaded. It is NULL for any other
	 * guest.
	 */
	Machine__State *source;
	int layer_fds[VM_LAYERS_MAX];

	struct page_map map;  /* of the layers that are mapped, and of a template's pages */
	struct page_map sent; /* of the last snapshot, until its new layer is mapped */
	bool paused;
};

/* Reads the snapshot that a launch brings, if it brings one, and takes its descriptors. */
int snapshot_read(struct snapshots *snapshots, const struct launch *launch, struct bh_err *err);

/* Brings the source's memory into untouched RAM. Without share it is copied. */
int snapshot_load_memory(struct snapshots *snapshots, const struct page_areas *ram, bool share,
			 struct bh_err *err);

/* These carry out the supervisor's requests of the same names, in protocol/vm_control.h. */
int snapshot_pause(struct snapshots *snapshots, struct engine *engine, struct bh_err *err);
int snapshot_load_devices(struct snapshots *snapshots, struct engine *engine, struct bh_err *err);
int snapshot_resume(struct snapshots *snapshots, struct engine *engine, struct bh_err *err);
int snapshot_send(struct snapshots *snapshots, struct engine *engine, uint32_t lost_layers, int fd,
		  struct bh_err *err);
int snapshot_map_layer(struct snapshots *snapshots, struct engine *engine, int fd,
		       struct bh_err *err);
