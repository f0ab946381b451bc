/*
 * A template's build. A thread of the front runs its steps in a sandbox, as a client of envd like
 * any other, and the broker saves the result. The recipe and the guest are both hostile.
 */
#pragma once

#include "builds/log.h"
#include "guest.h"

struct build {
	Serve__Call *call; /* that started it, with the key and the recipe */
	Serve__Builder *builder;
	Store__Defaults *context; /* of the next step; it is the builder's */
	struct build_log log;
	char step[24]; /* as a failure names it */
};

/* Runs a build that the broker has started, in a thread. */
void build_start(const Serve__Call *started);

/* Calls the broker about the build. reply may be NULL. */
int build_call(const struct build *build, const char *method, Serve__BuildCall asked, void *reply,
	       struct bh_err *err);

/* Sends the broker what has been added to the log. */
void build_flush(struct build *build);

/* job.c: requests to the sandbox. */

struct job {
	struct exchange link;	 /* only its access and its connection are used */
	struct bh_buf output[2]; /* that is not in the log yet */
	bool keeps_stdout;	 /* it stays in output[0] */
	bool is_quiet;		 /* its output is dropped */
	Envd__Exit *exit;
};
#define JOB_NONE ((struct job){ .link = { .guest_fd = -1, .client_fd = -1 } })

void job_free(struct job *job);

/* Starts a tenant's command in a login shell. */
int job_start(struct build *build, struct job *job, const char *command,
	      const Store__Defaults *context, struct bh_err *err);

/*
 * Logs the output of a job, and of another unless that is NULL, until either ends or the deadline
 * comes. Fails if it has lost one.
 */
int job_follow(struct build *build, struct job *job, struct job *other, int64_t deadline_ms,
	       struct bh_err *err);

/* Fails if a job has ended, with a status other than 0. */
int job_check(const struct job *job, struct bh_err *err);

/* Runs a function of steps.sh as root. args ends with NULL. printed may be NULL. */
int job_run_script(struct build *build, char *const *args, char **printed, struct bh_err *err);

/* Writes an upload to a file in the sandbox. */
int job_send_upload(struct build *build, char *hash, char *path, struct bh_err *err);

/* steps.c */

/* Refuses a step of an unknown type, or with the wrong arguments. */
int step_check(const Serve__Step *step, struct bh_err *err);

/* Runs a step that has been checked. */
int step_run(struct build *build, const Serve__Step *step, struct bh_err *err);

/* Quotes a value for the shell, so that only its variables are expanded. The caller frees it. */
char *step_quote(const char *value);
