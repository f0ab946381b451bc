/* A supervisor on a thread of the test, with the fake guest, reached through its real socket. */
#pragma once

#include "fake/host.h"
#include "supervisor/client.h"
#include "ttrpc/ttrpc.h"

/* The folder of the supervisor, which is also that of a container c1 in the root "state". */
#define FOLDER "state/c1"

extern struct bh_err err;
extern int dir_fd;

int set_up(void **unused);
int tear_down(void **unused);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Each test program defines this, to free what its test has made. */
void release_test(void);

/* Ends what the test has made so far, and begins anew, for a test that tries several cases. */
void start_over(void);

/* Kills the process that the supervisor takes for its spawner. */
void kill_caller(void);

bool supervisor_is_running(void);
void await_supervisor_end(void);

/* Returns a Config, as JSON, for the spec in a bundle. more has further members, or is NULL. */
char *config_json(const char *bundle, const char *more);
