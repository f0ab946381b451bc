/*
 * A sandbox's audit log, in JSON Lines (docs/policy.md), and its latest violations. The guest
 * chooses most of the texts and how often they come, so both are bounded. Thread-safe.
 */
#pragma once

#include "base/err.h"
#include "policy/policy.h"
#include "protocol/supervisor.pb-c.h"

#define AUDIT_VERSION 1

enum audit_kind {
	AUDIT_START,
	AUDIT_EXEC,
	AUDIT_EXIT,
	AUDIT_TIMEOUT,
	AUDIT_REQUEST, /* to `bulkhead serve`, with a key or a token */
	/* The guest can cause these at will. */
	AUDIT_OOM,
	AUDIT_CONNECT,
	AUDIT_TRAFFIC, /* and anyone who can reach `bulkhead serve` these two */
	AUDIT_REQUEST_REFUSED,
	/* And these are violations. */
	AUDIT_CONNECT_REFUSED,
	AUDIT_LOOKUP_REFUSED,
	AUDIT_WRITE_REFUSED,
	AUDIT_KINDS,
};

/* What is zero or NULL is left out. */
struct audit_event {
	enum audit_kind kind;
	const char *container;
	uint32_t process;
	const Oci__Process *program;
	const char *user; /* the program's, if only the guest can find its uid */
	int status;	  /* of an exit */
	const char *host, *address, *path, *reason;
	uint16_t port;
	bool quiet;	     /* a violation that a person need not hear of */
	const char *sandbox; /* in the place of the log's own */
	const char *owner, *action, *build;
};

struct audit;

/*
 * Opens the file that each of the policy's layers names. The policy must outlive the audit. A
 * person is told of each violation on notice_fd, which may be -1 and stays the caller's. One that
 * recurs is told again only after an exec, since that command's user has not heard of it.
 */
int audit_open(const struct policy *policy, const char *sandbox_id, int notice_fd,
	       struct audit **out, struct bh_err *err);

/*
 * Records an event. It waits a second at most for a pipe, then counts what it has no room for.
 * audit may be NULL.
 */
void audit_record(struct audit *audit, const struct audit_event *event);

/*
 * Blocks until there have been more violations than seen, or audit_end. Returns those after the
 * first seen that are still remembered. The caller frees them. NULL after timeout_ms.
 */
Supervisor__V1__Violations *audit_await_violations(struct audit *audit, uint64_t seen,
						   int timeout_ms);

/* Logs the counts of floods so far, and ends every wait for violations. audit may be NULL. */
void audit_end(struct audit *audit);

/* Closes the log, after writing how many events were only counted. */
void audit_close(struct audit *audit);
BH_DEFINE_AUTO(struct audit *, audit_close)
