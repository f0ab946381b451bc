/*
 * A snapshot's working set: the pages that a guest needs right after it is restored. The first copy
 * of a snapshot records them, and later copies fetch them before they run. The file is only advice,
 * and only a jail parses it, so it is shared by hard links although it changes.
 */
#pragma once

#include "protocol/vm_control.h"
#include "vm/snapshot/snapshot.h"

struct working_set_recorder {
	_Atomic bool active; /* it changes under the VM's call lock, which guards the file */
	int file_fd;
	bool has_thread;
	pthread_t thread;
};

/* Gives a launch a copy of the snapshot's working set, if it has one yet. */
void working_set_lend(const struct vm_snapshot *snapshot, struct launch *launch);

/* Makes a restored VM the one that records it, if it is still empty and others could use it. */
void working_set_prepare(struct vm *vm, const struct vm_snapshot *snapshot);

void working_set_end(struct vm *vm);

/* Waits for the recorder's thread. It kills the VM's processes, with which that ends. */
void working_set_join(struct vm *vm);
