/* The requests that bulkhead-selftest serves. Each adds its answer, if it has one, to reply. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

typedef int selftest_request(const char *argument, struct bh_buf *reply, struct bh_err *err);

/* cpus.c */

/* Has every vCPU count, sleep and wake the next. Answers with their number. */
selftest_request cpus_exercise;

struct cpu_thread {
	unsigned index, count; /* among all of the threads */
	int cpu;
	void *context;
	struct bh_err err; /* its code is 0 unless the thread failed */
};

/* Runs work in per_cpu threads on each vCPU. Returns the number of threads, or the first error. */
int cpus_run_on_each(unsigned per_cpu, void (*work)(struct cpu_thread *thread), void *context,
		     struct bh_err *err);

/* The folder of the architecture defines these three. */

/* Returns the id that the hardware gives the calling thread's vCPU. */
uint8_t cpu_hardware_id(void);

/* The next two answer with the name of the widest registers. */

/* Has threads with different values in their registers take turns on every vCPU. */
selftest_request vectors_switch;

/* Fills the registers, says "ok", and compares them once an empty line has come. */
selftest_request vectors_hold;

/* data.c */

/* Reads the file "from-host", and makes "written" and "mapped". */
selftest_request data_use_files;

/* Connects to "ADDRESS PORT". data_exchange then sends a pattern there, and receives one. */
selftest_request data_connect;
selftest_request data_exchange;

/* Writes to so many MiB of memory, reads them back, and frees them. */
selftest_request data_fill_memory;
