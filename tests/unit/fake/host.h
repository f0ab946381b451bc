/*
 * The host around the fake guest: settings, bundles and streams, and a check that a test has left
 * nothing behind. It needs hack/isolate. Each test runs in a folder of its own.
 */
#pragma once

#include "decode.h"

#include "fake/guest.h"
#include "fake/job.h"

/* The longest that a test waits for something that should come at once. */
#define PATIENCE_MS 60000

/* Makes the test's folder, enters it, and writes settings that choose the fake guest. */
void host_begin(void);

/* Fails unless every thread, descriptor, child, mount and cgroup of the test has gone. */
void host_end(void);

/* Formats a string that lasts until host_end. */
char *host_format(const char *format, ...) bh_printf(1);

/* Makes a path absolute. Here and below, a relative one starts in the test's folder. */
char *host_path(const char *name);

/* Each takes JSON with single quotes, as well as other text. */
void host_write(const char *path, const char *text);
void host_write_script(const char *path, const char *commands);

char *host_read(const char *path);
bool host_exists(const char *path);

/* Returns what the product has logged during the test. */
char *host_log(void);

/* Returns the path of the cgroup that the test's bundles name. */
char *host_cgroup(void);

/* Returns a process of the runtime spec, as JSON, for commands of guest.h with ';' between them. */
char *host_process_json(const char *script);

/*
 * Makes a bundle, and returns its path. Its spec has the members in more, which may be NULL. Those
 * of an object, such as "linux", are added to the spec's own.
 */
char *host_bundle(const char *name, const char *script, const char *more);

/* Returns the members of a spec, after those in more, for a container that joins a sandbox. */
char *host_joining(const char *more);

/* Reads a stream to its end, or so many bytes of it. */
char *host_read_all(int fd);
char *host_read_some(int fd, size_t size);

/* Waits until a condition holds that nothing announces. */
#define await(condition)                                                   \
	for (int waited_ms_ = 0; !(condition); waited_ms_++, usleep(1000)) \
		if (waited_ms_ == PATIENCE_MS)                             \
	fail_msg("waited in vain for %s", #condition)

/* Asserts that a call fails with that errno, and leaves those words in a variable named err. */
#define assert_fails(call, code, words)                                                          \
	do {                                                                                     \
		int result_ = (call);                                                            \
                                                                                                 \
		if (result_ != -(code))                                                          \
			fail_msg("%s gave %d: %s", #call, result_, result_ < 0 ? err.text : ""); \
		assert_contains(err.text, words);                                                \
	} while (0)

/* Each waits for a job, and asserts that of its result. */
#define assert_job_fails(call, code, words) assert_fails(job_collect(call, &err), code, words)
#define assert_job_works(call) assert_works(job_collect(call, &err))
