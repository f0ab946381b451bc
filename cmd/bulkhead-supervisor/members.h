/*
 * The containers of runc's callers that a supervisor serves: the one that it was started for, and
 * that one's mates. The supervisor ends with the last of them.
 */
#pragma once

#include "protocol/supervisor.pb-c.h"
#include "runc/container.h"
#include "ttrpc/ttrpc.h"

/* The context of runc_service. It is freed only at our end, since a call may come at any time. */
struct member {
	struct supervisor *supervisor;
	struct ttrpc_server *server; /* a mate's own; only the loop's thread uses it */
	int notify_fd;		     /* the program's NOTIFY_SOCKET, or -1 */

	/* Under the supervisor's lock. */
	struct runc_container
		*container; /* with a reference, from early in its creation until it leaves */
	bool created;
	int listener_fd; /* a mate's socket, until the loop serves it; or -1 */
	int shared_fd;	 /* from state_mark_shared, or -1 */
	struct member *next;
};
#define MEMBER_OF(owner)  \
	((struct member){ \
		.supervisor = (owner), .notify_fd = -1, .listener_fd = -1, .shared_fd = -1 })

static inline void member_release(struct runc_container *container)
{
	if (container)
		process_release(container->init->process);
}
BH_DEFINE_AUTO(struct runc_container *, member_release)

/*
 * Each gives a reference, or NULL. The second waits until the container's creation has succeeded.
 */
struct runc_container *member_hold(struct member *member);
struct runc_container *member_await(struct member *member, struct bh_err *err);

/* The handlers of Create and Join. */
int members_handle_create(struct ttrpc_call *call, const void *request, struct bh_err *err);
int members_handle_join(struct ttrpc_call *call, const void *request, struct bh_err *err);

/*
 * For a member whose stand-in has ended. It may block. If it was the last, the supervisor closes.
 */
void member_leave(struct member *member);
