/*
 * The host's end of a FIFO. We are a reader of it only while the guest has one, and a writer only
 * while the guest has a writer, so that opens block and reads end as they would in one kernel.
 */
#include <fcntl.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "network/internal.h"

/* No event says that a FIFO has gained a reader. */
#define RETRY_MS 50
/* A reader that has been shown the end is probably about to go, and would lose what came next. */
#define SETTLE_MS 50

static int open_end(const struct net_bridge *bridge, int access)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", bridge->path_fd);
	int fd = open(path, access | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static void become_writer(struct bh_timer *timer)
{
	struct net_bridge *bridge = bh_container_of(timer, struct net_bridge, retry);

	if (bridge->conduit.sink.fd < 0)
		conduit_set_sink(&bridge->conduit, open_end(bridge, O_WRONLY));
	if (bridge->conduit.sink.fd >= 0) {
		conduit_send(&bridge->conduit, CONDUIT_WANT);
		return;
	}
	if (bridge->is_offered)
		conduit_send(&bridge->conduit, CONDUIT_WAIT);
	bridge->is_offered = false;
	bh_timer_start(bridge->network->loop, timer, RETRY_MS);
}

/*
 * What the guest has been sent stays for its next reader only if the pipe would have kept it too.
 */
static void stop_reading(struct net_bridge *bridge)
{
	struct conduit *conduit = &bridge->conduit;
	bh_auto(bh_closep) int probe_fd = -1;
	int events;

	if (conduit->wanted)
		conduit_want(conduit); /* for a writer that we have only just let in */
	events = conduit->source.fd < 0 ? POLLHUP : bh_wait_fd(conduit->source.fd, POLLIN, 0);
	conduit->wanted = false;
	conduit_set_source(conduit, -1);
	if (conduit->progress > 0 && (events < 0 || !(events & POLLHUP)))
		probe_fd = open_end(bridge, O_WRONLY);
	if (conduit->progress > 0 && probe_fd < 0)
		conduit_send(conduit, CONDUIT_END);
	conduit->progress = 0;
}

static int refuse_sink(struct conduit *conduit)
{
	return -EPIPE;
}

static void on_source_end(struct conduit *conduit)
{
	conduit->progress = 0;
}

static void on_sink_break(struct conduit *conduit)
{
	conduit_send(conduit, CONDUIT_STOP);
}

static void on_written(struct conduit *conduit)
{
	if (conduit->sink.fd >= 0)
		conduit_send(conduit, CONDUIT_WANT);
}

void net_fifo_init(struct net_bridge *bridge)
{
	static const struct conduit_ops ops = { refuse_sink, on_source_end, on_sink_break,
						on_written };

	conduit_init(&bridge->conduit, &ops, &bridge->network->bridges.channel,
		     bridge->description->id, true);
	bridge->retry.expired = become_writer;
}

bool net_fifo_receive(struct net_bridge *bridge, const struct conduit_message *message,
		      struct bh_reader chunk)
{
	struct conduit *conduit = &bridge->conduit;

	switch (message->op) {
	case CONDUIT_WANT:
		if (conduit->source.fd < 0)
			conduit_set_source(conduit, open_end(bridge, O_RDONLY));
		conduit_want(conduit);
		return true;
	case CONDUIT_STOP:
		stop_reading(bridge);
		return true;
	case CONDUIT_OFFER:
		bridge->is_offered = true;
		bh_timer_start(bridge->network->loop, &bridge->retry,
			       bh_left_ms(bridge->settled_ms));
		return true;
	case CONDUIT_DATA:
		return conduit_take(conduit, message, chunk);
	case CONDUIT_END:
		bh_timer_stop(bridge->network->loop, &bridge->retry);
		if (conduit->sink.fd >= 0)
			bridge->settled_ms = bh_deadline_ms(SETTLE_MS);
		conduit_set_sink(conduit, -1);
		conduit_drop_chunk(conduit);
		return true;
	default:
		return false;
	}
}
