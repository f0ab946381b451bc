#include "agent/discard.h"

#include "agent/agent.h"
#include "base/alloc.h"

static void end(struct bh_watch *watch)
{
	bh_loop_close(agent_loop, watch);
	free(watch);
}

static void pipe_ready(struct bh_watch *watch, uint32_t events)
{
	char bytes[16 * BH_KIB];
	ssize_t size = read(watch->fd, bytes, sizeof(bytes));

	if (size == 0 || (size < 0 && errno != EAGAIN))
		end(watch);
}

static void readers_gone(struct bh_watch *watch, uint32_t events)
{
	end(watch);
}

static void add_watch(struct bh_watch wanted, uint32_t events)
{
	struct bh_watch *watch = bh_new(struct bh_watch);
	struct bh_err ignored;

	*watch = wanted;
	if (bh_loop_add(agent_loop, watch, events, &ignored) < 0)
		end(watch);
}

void discard_pipe(int fd)
{
	add_watch((struct bh_watch){ .fd = fd, .ready = pipe_ready }, EPOLLIN);
}

void keep_pipe_open(int fd)
{
	add_watch((struct bh_watch){ .fd = fd, .ready = readers_gone }, EPOLLERR);
}
