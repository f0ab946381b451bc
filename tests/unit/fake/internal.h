/* What the files of the fake guest share. One lock, fake_lock, guards all of it. */
#pragma once

#include "base/thread.h"
#include "fake/guest.h"
#include "ttrpc/ttrpc.h"

extern pthread_mutex_t fake_lock;

/* Wakes every thread that waits for a change. */
void fake_announce(void);
void fake_wait(void);

/* On the test's thread: waits for a change, and fails the test once it has waited too long. */
void fake_wait_for(const char *what);

/* script.c: what the test has asked of each call. */

/* What a call does in place of its work. */
struct fake_override {
	bool lies;
	void *reply; /* the caller frees it */
};

/* Counts a call, and holds or fails it as the test has asked. request and override may be NULL. */
int script_begin(const char *call, const void *request, struct fake_override *override,
		 struct bh_err *err);

/* Holds the answer, if the test has asked for that. */
void script_end(const char *call);

/* Says whether a VM has ended and is not yet freed, in which case nothing is held. */
bool script_is_over(void);

/* vm.c */

void fake_vm_reset(void);

/* agent.c */

/* Starts the agent, and returns the host's end of its connection. */
int agent_fake_start(void);

/* Makes every call and process end. agent_fake_join, without the lock, then waits for them. */
void agent_fake_kill(void);
void agent_fake_join(void);

/* Returns the event, which may be added to while the lock is held. */
Agent__Event *agent_fake_post(Agent__Event__Kind kind, uint32_t process, uint32_t status);

/* process.c */

struct fake_process {
	uint32_t number, container;
	Oci__Process *spec;
	int streams[3];
	pthread_t thread;
	bool started, exited;
	bool paused, deleted; /* of a container, in its first process */
	struct fake_process *next;
};

/* Keeps the guest's end of a stream until a process claims it. */
void fake_stream_add(uint32_t host_port, int fd);
void fake_streams_abandon(const Agent__Stdio *stdio);

struct fake_process *fake_process_new(uint32_t container, uint32_t number, const Oci__Process *spec,
				      const Agent__Stdio *stdio);

/* Returns NULL if there is none. A process that has exited is still found. */
struct fake_process *fake_process_find(uint32_t number);

void fake_process_start(struct fake_process *process);

/* Ends a process and reports that. A container's first process takes the others along. */
void fake_process_end(struct fake_process *process, int status);

/* Ends every process without a report. fake_processes_free, without the lock, then frees them. */
void fake_processes_cut(void);
void fake_processes_free(void);

/* time.c */

void fake_time_reset(void);
