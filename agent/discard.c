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

void discard_pipe(int fd)
{
	struct bh_watch *watch = bh_new(struct bh_watch);
	struct bh_err ignored;

	*watch = (struct bh_watch){ .fd = fd, .ready = pipe_ready };
	if (bh_loop_add(agent_loop, watch, EPOLLIN, &ignored) < 0)
		end(watch);
}
