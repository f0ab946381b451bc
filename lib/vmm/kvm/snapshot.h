/* The kvm engine's part in pausing, saving and restoring a running guest. */
#pragma once

#include "vmm/kvm/machine.h"

/* Starts a thread for each vCPU that has none. */
int machine_start_vcpus(struct machine *machine, struct bh_err *err);

/* Returns once every vCPU's thread is parked between two instructions. */
void machine_park_vcpus(struct machine *machine);
void machine_unpark_vcpus(struct machine *machine);

/* Parks the vCPUs and then pauses the devices. After a failure all of them run on. */
int kvm_pause(struct engine *engine, struct bh_err *err);

/* Undoes that. In a restored machine, it first gives the devices their saved state. */
int kvm_load_devices(struct engine *engine, struct bh_err *err);
int kvm_resume(struct engine *engine, struct bh_err *err);

/* Saves all of a paused machine but its memory. */
int kvm_save_state(struct engine *engine, Machine__State *out,
		   char board[static CONTROL_BOARD_SIZE], struct bh_err *err);

/* Restores the memory and the vCPUs of a machine that was just built and has grown as it had. */
int machine_restore_snapshot(struct machine *machine, struct bh_err *err);

/* Says whether the snapshot that the machine is restored from has a device in this slot. */
bool machine_snapshot_has(const struct machine *machine, enum machine_slot slot);

struct page_areas kvm_memory(struct engine *engine);
int kvm_find_changes(struct engine *engine, uint64_t *changed, struct bh_err *err);
