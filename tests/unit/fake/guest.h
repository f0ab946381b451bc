/*
 * A fake guest, for tests of everything above lib/vm. It replaces vm.h's functions when the test is
 * linked, and its agent speaks the real protocol from threads of the test's own process. Mounts,
 * namespaces and cgroups are the real ones. One VM exists at a time.
 *
 * A process takes its arguments as a script, with one command in each. It exits with 0 at the end.
 *
 *   print TEXT, warn TEXT   write a line to stdout or to stderr
 *   fill COUNT              write so many bytes to stdout
 *   cat                     copy stdin to stdout until it ends
 *   sleep                   wait for a signal
 *   exit STATUS
 *
 * Only the test's main thread may call what is declared here.
 */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"
#include "protocol/fs_write_back.h"

/* Calls, each named by the agent's method ("Create") or by vm.h's function ("vm_launch"). */

/* Makes such calls wait until fake_release, either before they act or before they answer. */
void fake_hold(const char *call);
void fake_hold_answer(const char *call);
void fake_release(const char *call);

/* Waits until so many such calls are being held. */
void fake_await_held(const char *call, unsigned count);

/* Makes the next such call fail without acting. */
void fake_fail(const char *call, int code, const char *text);

/* Makes the agent answer the next such call with a copy of reply, or with none, without acting. */
void fake_lie(const char *call, const void *reply);

/* Says how many such calls have arrived since the test began, or waits for that many. */
unsigned fake_count(const char *call);
void fake_await_count(const char *call, unsigned count);

/* Returns a copy of the agent's latest such request. */
void *fake_last_request(const char *call);

/* Processes, by the numbers that the host gave them. */

void fake_exit(uint32_t process, int status);

/* Has an exec exit with 0, and keeps its stdout open for as long as the VM runs. */
void fake_exit_with_background_job(uint32_t process);

/* Sends an event, whether or not it is true. */
void fake_post(Agent__Event__Kind kind, uint32_t process, uint32_t status);

/* Waits until the host has dealt with every event so far, and has asked for more. */
void fake_await_events_taken(void);

/* Says how many containers, and how many streams of no process, the agent holds. */
unsigned fake_container_count(void);
unsigned fake_unclaimed_stream_count(void);

/* The VM. */

#define FAKE_KERNEL_LOG "the fake kernel's last words"

/* Makes the next VM a clone, which falls back to a boot if its first call fails. */
void fake_use_template(void);

/* Ends the VM, as a crash does. */
void fake_crash(const char *why);

/* Closes the agent's connection, or sends bytes of the test's choice on it. */
void fake_disconnect(void);
void fake_send_bytes(const void *data, size_t size);

/* Sets what the file server says about shared mappings. */
void fake_set_write_back(struct fs_write_back_status status);

bool fake_is_running(void);
void fake_await_end(void);

/* Returns the RAM that the VM has been offered. */
uint64_t fake_memory_bytes(void);

/* Forgets what the last test has asked for, and lets every held call go on. */
void fake_reset(void);

/* Time. */

/* Lets fake_skip_time cut short the waits that begin from now on. */
void fake_allow_skips(void);

/* Moves the monotonic clock forward, so that a test need not sit through a time limit. */
void fake_skip_time(int ms);
