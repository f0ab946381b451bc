/*
 * A thread that is the parent of a VM's processes. A parent-death signal follows the thread that
 * forked, so this one lives as long as they do. It keeps their log, and when one of them ends it
 * kills the other and reaps both. Thread-safe.
 */
#pragma once

#include "vm/console.h"
#include "vm/vm.h"

enum {
	KEEPER_VM,
	KEEPER_QEMU,
	KEEPER_PROCESSES_MAX
};

struct keeper_process {
	char *const *argv; /* NULL for no such process */
	int control_fd;	   /* becomes its CONTROL_FD, and stays the caller's */
	pid_t pid;	   /* set by keeper_start */
};

struct keeper;

/* Starts each process in a session and in namespaces of its own, with none of our descriptors. */
int keeper_start(struct keeper_process processes[static KEEPER_PROCESSES_MAX], bool debug,
		 struct keeper **out, struct bh_err *err);

struct console *keeper_console(struct keeper *keeper);

/* Whether the processes ended and were reaped in time. If so, why says how: ECANCELED for SIGKILL.
 */
bool keeper_wait(struct keeper *keeper, int timeout_ms, struct bh_err *why);

enum keeper_guest {
	KEEPER_GUEST_UNWATCHED,
	KEEPER_GUEST_BOOTING, /* the processes are killed if they sleep for long */
	KEEPER_GUEST_UP,      /* for good: the thread now wakes only for them */
};

void keeper_note_guest(struct keeper *keeper, enum keeper_guest guest);

/* How long the threads of the processes have waited for a CPU, all told. */
int64_t keeper_starved_ms(const struct keeper *keeper);

void keeper_kill(struct keeper *keeper);

/* Kills, and waits. */
void keeper_free(struct keeper *keeper);
