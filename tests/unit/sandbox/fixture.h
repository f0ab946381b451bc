/* A sandbox on the fake guest, and its containers and execs, all of which end with the test. */
#pragma once

#include "fake/host.h"
#include "sandbox/container.h"

/* A container's init or an exec, and what its owner has heard of it. */
struct subject {
	struct process *process;
	struct container *container;
	struct container_config config;
	struct exec_config exec;
	struct bh_fds streams;
	atomic_uint exits;
	struct subject *next;
};

/* For boot: a sandbox in the test's own network namespace, whose guest must be told of that. */
#define HOST_NETWORK "'linux': {'namespaces': [{'type': 'mount'}, {'type': 'uts'}]}"

extern struct sandbox *sandbox;
extern struct bh_err err;

/* How often the sandbox's listener was called. */
extern atomic_uint oom_count, end_count;

int set_up(void **unused);
int tear_down(void **unused);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Ends what the test has made so far, and begins anew, for a test that tries several cases. */
void start_over(void);

/* Each of more is for host_bundle. These assert that they succeed, but for the first. */
int try_prepare_sandbox(const char *more);
void boot(const char *more);

/* These take a container one step further each, and boot the sandbox if the test has not. */
struct subject *declare(const char *id, const char *script, const char *more);
struct subject *create(const char *id, const char *script, const char *more);
struct subject *run(const char *id, const char *script);

/* The first opens an exec's streams, and the second also runs it. */
struct subject *declare_exec(struct subject *container, const char *script);
struct subject *run_exec(struct subject *container, const char *script);

/* Each has the form that job_start takes. Those for a sandbox ignore their argument. */
int do_start_sandbox(void *unused, struct bh_err *e); /* and wait until it is ready */
int do_stop_sandbox(void *unused, struct bh_err *e);
int do_create(void *subject, struct bh_err *e); /* prepare it, open its streams, and create it */
int do_start(void *subject, struct bh_err *e);
int do_pause(void *subject, struct bh_err *e);
int do_resume(void *subject, struct bh_err *e);
int do_update(void *subject, struct bh_err *e);
int do_stats(void *subject, struct bh_err *e);
int do_delete(void *subject, struct bh_err *e);
int do_exec(void *subject, struct bh_err *e);
int do_kill(void *subject, struct bh_err *e);

/* Starts a job, and waits until the fake guest holds it in that call. */
struct job *start_held(const char *call, int (*run_job)(void *, struct bh_err *), void *argument);

/* Waits for the exit. */
struct process_exit exit_of(struct subject *subject);

/* Asserts that no container is left: in the sandbox, in the guest or in the share. */
void assert_no_container(const char *id);
