/*
 * The QEMU engine's part in pausing, saving and restoring a running guest. QEMU refuses to save a
 * machine that has a vhost-user device. So those are lifted out of the stopped machine, and are put
 * back with their registers replayed before the guest runs again. The guest notices neither.
 */
#pragma once

#include "vmm/qemu/engine.h"

/* Maps the files that QEMU runs on. A savable machine does this before anything else here. */
int qemu_map_memory(struct qemu *qemu, struct bh_err *err);

/* These five are the engine's operations of the same names. */
struct page_areas qemu_memory(struct engine *engine);
int qemu_find_changes(struct engine *engine, uint64_t *changed, struct bh_err *err);
int qemu_pause(struct engine *engine, struct bh_err *err);
int qemu_load_devices(struct engine *engine, struct bh_err *err);
int qemu_resume(struct engine *engine, struct bh_err *err);
int qemu_save_state(struct engine *engine, Machine__State *out,
		    char board[static CONTROL_BOARD_SIZE], struct bh_err *err);

/* Loads the memory and the state of a QEMU that awaits them, and leaves the devices lifted out. */
int qemu_restore_snapshot(struct qemu *qemu, struct bh_err *err);
