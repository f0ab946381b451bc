/*
 * bulkhead-supervisor owns one sandbox, and serves it on a socket that only the folder's owner can
 * reach. Each call has a thread of its own, so the loop never waits for a guest.
 */
#pragma once

#include "members.h"
#include "protocol/sandbox.pb-c.h"

struct supervisor {
	struct sandbox *sandbox;
	struct bh_loop *loop;
	struct bh_watch caller, standin;
	struct bh_watch
		wake;	  /* an eventfd, by which other threads have the loop look at the rest */
	int closing_fd;	  /* an eventfd that becomes readable when the loop has ended */
	pthread_t leaver; /* takes the first member out of a sandbox that has had mates */
	bool has_leaver;
	bool log_is_callers;
	bool abandoned; /* the caller has ended too early, so nothing may be left */

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t changed;
	char *dir; /* NULL until a call has claimed the sandbox */
	bool detached;
	bool ends_with_caller; /* even so */
	bool settled;	       /* the start is over */
	bool closing;
	bool has_expiry;
	int expiry_fd; /* a timerfd */
	unsigned visitors;
	bool stops_unvisited;
	bool deserted;	       /* it is stopping for lack of visitors */
	bool visitor_killed;   /* the last one has not waited for that */
	char *temporary;       /* the folder of a disk that is not kept, or NULL */
	int temporary_lock_fd; /* keeps others from removing that */
	bool serves_runc;      /* Supervisor.Create has come */
	struct member first;   /* its mates follow it in the list */
};

/*
 * Serves until the sandbox has stopped, and cleans up. Takes both descriptors. With log_is_callers,
 * the log ends once the sandbox has outlived its start, as somebody is waiting for the log's end.
 */
int supervisor_run(int listener_fd, int caller_pidfd, bool log_is_callers, struct bh_err *err);

/*
 * The rest is for the services. The context of the first is the supervisor, and of the second a
 * member.
 */

extern const struct ttrpc_service sandbox_service;
extern const struct ttrpc_service runc_service;

/* Fills in *out for the one call that may start the sandbox. It points into config. */
int supervisor_claim(struct supervisor *supervisor, const Sandbox__V1__Config *config,
		     int notice_fd, struct sandbox_config *out, struct bh_err *err);

/* Takes the socket that has come with a call. */
int supervisor_take_lease(struct ttrpc_call *call, struct bh_err *err);

/* Records that the start is over. With detach, the caller's end no longer stops the sandbox. */
void supervisor_settle(struct supervisor *supervisor, bool detach);

/* Does so with detach, and fails if it is too late for that. */
int supervisor_detach(struct supervisor *supervisor, struct bh_err *err);

/* Lets a sandbox that was to end with its caller outlive that. */
int supervisor_untether(struct supervisor *supervisor, struct bh_err *err);

/* Adds a member that has no container yet. */
struct member *supervisor_add_member(struct supervisor *supervisor);

/* Has the loop serve a mate on a socket, which it takes, until the mate has left. */
void supervisor_listen_for(struct member *mate, int listener_fd);

/* Has the loop look at the members again. */
void supervisor_wake(struct supervisor *supervisor);

/* Has the loop end. */
void supervisor_close(struct supervisor *supervisor);
