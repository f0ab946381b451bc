/*
 * A thread that is the parent of a VM's processes. A parent-death signal follows the thread that
 * forked, so this one lives as long as they do. It keeps their log, and when one of them ends it
 * kills the other and reaps both. Thread-safe.
 */
#pragma once

#include "vm/console.h"
#include "vm/vm.h"

enum {
	REAPER_VM,
	REAPER_QEMU,
	REAPER_PROCESSES_MAX
};

struct reaper_process {
	char *const *argv; /* NULL for no such process */
	int control_fd;	   /* becomes its CONTROL_FD, and stays the caller's */
	pid_t pid;	   /* set by reaper_start */
};

struct reaper;

/* Starts each process in a session and in namespaces of its own, with none of our descriptors. */
int reaper_start(struct reaper_process processes[static REAPER_PROCESSES_MAX], bool debug,
		 struct reaper **out, struct bh_err *err);

struct console *reaper_console(struct reaper *reaper);

/*
 * Waits until the processes are reaped, and says whether that came in time. If so, why says how:
 * ECANCELED for SIGKILL.
 */
bool reaper_wait(struct reaper *reaper, int timeout_ms, struct bh_err *why);

enum reaper_guest {
	REAPER_GUEST_UNWATCHED,
	REAPER_GUEST_BOOTING, /* the processes are killed if they sleep for long */
	REAPER_GUEST_UP,      /* for good: the thread now wakes only for them */
};

void reaper_note_guest(struct reaper *reaper, enum reaper_guest guest);

/* Returns how long the threads of the processes have waited for a CPU, all told. */
int64_t reaper_starved_ms(const struct reaper *reaper);

void reaper_kill(struct reaper *reaper);

/* Kills, and waits. */
void reaper_free(struct reaper *reaper);
