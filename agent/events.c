#include "agent/events.h"

#include "base/alloc.h"
#include "base/message.h"

static Agent__Events queue = AGENT__EVENTS__INIT;
static size_t sent_count; /* of the queue's first events, which the next call acknowledges */
static uint64_t last_sequence;
static struct ttrpc_call *waiter;
static bool held;

static void drop_first(size_t count)
{
	if (count == 0)
		return;
	for (size_t i = 0; i < count; i++)
		bh_message_free(queue.events[i]);
	queue.n_events -= count;
	memmove(queue.events, queue.events + count, queue.n_events * sizeof(Agent__Event *));
}

/* A held guest forgets nothing, since the host may have saved its state before the last events. */
static void deliver(void)
{
	if (!waiter || held)
		return;
	drop_first(sent_count);
	sent_count = queue.n_events;
	if (sent_count > 0)
		ttrpc_reply(bh_take(&waiter), &queue);
}

static Agent__Event *append(Agent__Event__Kind kind, uint32_t process)
{
	Agent__Event *event = bh_message_new(&agent__event__descriptor);

	event->kind = kind;
	event->process = process;
	event->has_sequence = true;
	event->sequence = ++last_sequence;
	queue.events = bh_realloc(queue.events, queue.n_events + 1, sizeof(Agent__Event *));
	queue.events[queue.n_events++] = event;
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

void events_hold(bool hold)
{
	held = hold;
	deliver();
}

void events_rewind(uint64_t sequence)
{
	size_t known = 0;

	if (waiter)
		ttrpc_reply(bh_take(&waiter), NULL);
	while (known < queue.n_events && queue.events[known]->sequence <= sequence)
		known++;
	drop_first(known);
	sent_count = 0;
}
