#include "agent/events.h"

#include "base/alloc.h"
#include "base/message.h"

static Agent__Events *queue;
static struct ttrpc_call *waiter;

static void deliver(void)
{
	if (!queue || !waiter)
		return;
	ttrpc_reply(bh_take(&waiter), queue);
	bh_message_free(bh_take(&queue));
}

static Agent__Event *append(Agent__Event__Kind kind, uint32_t process)
{
	Agent__Event *event = bh_message_new(&agent__event__descriptor);

	event->kind = kind;
	event->process = process;
	if (!queue)
		queue = bh_message_new(&agent__events__descriptor);
	queue->events = bh_realloc(queue->events, queue->n_events + 1, sizeof(Agent__Event *));
	queue->events[queue->n_events++] = event;
	return event;
}

void events_post_exit(uint32_t process, int status, const Agent__OutputOffsets *output)
{
	Agent__Event *event = append(AGENT__EVENT__KIND__EXIT, process);

	event->has_status = true;
	event->status = status;
	event->output = bh_message_copy(output);
	deliver();
}

void events_post_stop(uint32_t process, const Agent__OutputOffsets *output)
{
	append(AGENT__EVENT__KIND__STOP, process)->output = bh_message_copy(output);
	deliver();
}

void events_post_oom(uint32_t container)
{
	append(AGENT__EVENT__KIND__OOM, container);
	deliver();
}

void events_post_shortage(Agent__Event__Kind kind)
{
	append(kind, 0);
	deliver();
}

int events_next(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	if (waiter) /* the host has given up on it */
		ttrpc_reply(waiter, NULL);
	waiter = call;
	deliver();
	return TTRPC_LATER;
}
