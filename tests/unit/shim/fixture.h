/*
 * The shim's task service in the test's process, with the fake guest and real stand-ins. The test
 * plays containerd: it calls the service over a socket, and receives the events.
 */
#pragma once

#include "fake/host.h"
#include "shim.h"

/* The sandbox that the shim serves. A task of any other id joins it. */
#define POD "pod"

#define SHIM_SOCKET "/run/shim.sock"

extern struct bh_err err;
extern struct shim shim;

int set_up_shim(void **unused);
int set_up(void **unused);
int tear_down(void **unused);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Ends what the test has made so far, and begins anew, for a test that tries several cases. */
void start_over(void);

/* A call. It lasts until the test ends. */
struct call {
	const char *method;
	void *request, *reply;
	struct call *next;
};

/* The request is JSON with single quotes. */
struct call *prepare(const char *method, const char *format, ...) bh_printf(2);

/* Each prepares such a call. more is for host_bundle, and fields are further ones of the request.
 */
struct call *prepare_create(const char *id, const char *script, const char *more,
			    const char *fields);
struct call *prepare_exec(const char *id, const char *exec_id, const char *script,
			  const char *fields);

/* Prepares a call that names a process, as "ID" or "ID/EXEC". */
struct call *prepare_on(const char *method, const char *process);

/* Makes a call, in the form that job_start takes. */
int make(void *call, struct bh_err *e);

/* Each makes a call that names a process. The second asserts success, and returns the reply. */
int try_ask(const char *method, const char *process);
void *ask(const char *method, const char *process);

int send_signal(const char *process, int signal);

/* Each creates a process, and the last two start it too. Its output goes to the file NAME.out. */
void create(const char *id, const char *script);
void run(const char *id, const char *script);
void run_exec(const char *id, const char *exec_id, const char *script);

Task__Status status_of(const char *process);

/* Waits for the exit, and returns its status. */
uint32_t wait_for(const char *process);

/* Returns a container's events so far, such as "create start exit". An exec's exit is "exit:ID". */
char *events_of(const char *id);

/* Has containerd answer so many events as if it were restarting. */
void refuse_events(unsigned count);
