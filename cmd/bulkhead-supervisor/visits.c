#include "visits.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "guest/client.h"
#include "sandbox/disk.h"

/* How long background jobs get to end, in a sandbox whose disk is kept. */
#define GRACE_MS 2000

/* How long the guest gets to deliver what its sockets still hold. */
#define DELIVERY_MS 120000

static int arrive(struct supervisor *supervisor, struct bh_err *err)
{
	bh_guard(&supervisor->lock);

	if (supervisor->deserted || supervisor->closing)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH, "the sandbox is stopping");
	supervisor->visitors++;
	return 0;
}

/* Returns true if the sandbox is to stop. */
static bool depart(struct supervisor *supervisor, bool killed)
{
	bh_guard(&supervisor->lock);

	supervisor->visitors--;
	supervisor->deserted = supervisor->visitors == 0 && supervisor->stops_unvisited;
	supervisor->visitor_killed = killed;
	return supervisor->deserted;
}

/* Returns true if the visitor has closed the lease, and so will hear nothing more. */
static bool await_departure(const struct supervisor *supervisor, int lease_fd)
{
	struct pollfd watched[] = { { lease_fd, POLLRDHUP }, { supervisor->closing_fd, POLLIN } };

	TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER));
	return watched[0].revents & POLLHUP;
}

static bool signal_and_wait(struct process *init, int signal, int timeout_ms)
{
	struct bh_err ignored; /* the sandbox is stopped next */

	return process_signal(init, signal, AGENT_SIGNAL_BRIEF, &ignored) < 0 ||
	       process_wait(init, timeout_ms, NULL);
}

/* The builtin init exits at a SIGQUIT. After a SIGKILL, the guest would drop unsent data. */
static void end_container(struct supervisor *supervisor)
{
	bh_auto(container_releasep) struct container *container =
		container_next(supervisor->sandbox, 0);
	bh_auto(process_releasep) struct process *init =
		container ? process_find(supervisor->sandbox, container_number(container)) : NULL;

	if (init && (supervisor->temporary || !signal_and_wait(init, SIGTERM, GRACE_MS)))
		signal_and_wait(init, SIGQUIT, DELIVERY_MS);
}

int visits_handle(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct supervisor *supervisor = ttrpc_context(call);
	const Sandbox__V1__Empty reply = SANDBOX__V1__EMPTY__INIT;
	bh_auto(bh_closep) int lease_fd = supervisor_take_lease(call, err);
	bool killed, last;

	if (lease_fd < 0 || arrive(supervisor, err) < 0)
		return bh_err_result(err);
	ttrpc_reply(call, &reply);
	killed = await_departure(supervisor, lease_fd);
	last = depart(supervisor, killed);
	if (!last) {
		bh_send(lease_fd, "", 1, NULL, MSG_DONTWAIT);
		return TTRPC_LATER;
	}
	if (supervisor->temporary)
		sandbox_abandon_disk(supervisor->sandbox);
	if (!(supervisor->temporary && killed))
		end_container(supervisor);
	sandbox_stop(supervisor->sandbox);
	supervisor_close(supervisor);
	return TTRPC_LATER;
}
