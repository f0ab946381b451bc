#include "publisher.h"

#include <poll.h>
#include <utlist.h>

#include "address.h"
#include "base/log.h"
#include "base/thread.h"

#define SERVICE "containerd.services.events.ttrpc.v1.Events"
#define QUEUE_MAX 4096
#define CALL_MS 5000
#define FIRST_RETRY_MS 10
#define LAST_RETRY_MS 1000

struct entry {
	Task__Envelope *envelope;
	struct entry *prev, *next;
};

struct publisher {
	const struct invocation *invocation;
	struct ttrpc_client *client; /* the thread's */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct entry *queue; /* the first stays in it until it has arrived */
	size_t count;
};

static int forward(struct publisher *publisher, Task__Envelope *envelope, struct bh_err *err)
{
	ProtobufCServiceDescriptor service = task__events__descriptor;
	Task__ForwardRequest message = TASK__FORWARD_REQUEST__INIT;
	const struct ttrpc_request request = { &service, "Forward", &message, NULL, CALL_MS };

	service.name = SERVICE;
	message.envelope = envelope;
	if (!publisher->client) {
		int fd = address_connect(publisher->invocation->events_address, err);

		if (fd < 0)
			return -ENOTCONN;
		publisher->client = ttrpc_client_new(fd);
	}
	return ttrpc_call(publisher->client, &request, NULL, err);
}

/* Until containerd has taken the event or refused it. */
static void deliver(struct publisher *publisher, Task__Envelope *envelope)
{
	struct bh_err err;
	int result;

	for (int pause_ms = FIRST_RETRY_MS;; pause_ms = bh_min(2 * pause_ms, LAST_RETRY_MS)) {
		result = forward(publisher, envelope, &err);
		if (result != -ENOTCONN && result != -ETIMEDOUT && result != -EREMOTEIO &&
		    result != -ETIME)
			break;
		ttrpc_client_free(bh_take(&publisher->client));
		poll(NULL, 0, pause_ms);
	}
	if (result < 0)
		bh_warn("publish %s: %s", envelope->topic, err.text);
}

static struct entry *await_entry(struct publisher *publisher)
{
	bh_guard(&publisher->lock);

	while (!publisher->queue)
		pthread_cond_wait(&publisher->changed, &publisher->lock);
	return publisher->queue;
}

static void *run(void *argument)
{
	struct publisher *publisher = argument;

	for (;;) {
		struct entry *entry = await_entry(publisher);

		deliver(publisher, entry->envelope);
		bh_guard(&publisher->lock);
		DL_DELETE(publisher->queue, entry);
		publisher->count--;
		pthread_cond_broadcast(&publisher->changed);
		bh_message_free(entry->envelope);
		free(entry);
	}
	return NULL;
}

int publisher_new(const struct invocation *invocation, struct publisher **out, struct bh_err *err)
{
	bh_auto(bh_freep) struct publisher *publisher = bh_new(struct publisher);

	publisher->invocation = invocation;
	pthread_mutex_init(&publisher->lock, NULL);
	pthread_cond_init(&publisher->changed, NULL);
	if (*invocation->events_address && bh_thread_start(NULL, run, publisher, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&publisher);
	return 0;
}

static Task__Envelope *wrap(const char *name_space, const char *topic, const void *event)
{
	const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)event)->descriptor;
	bh_auto(bh_freep) char *type_url = bh_format("containerd.events.%s", type->short_name);
	Task__Envelope *envelope = bh_message_new(&task__envelope__descriptor);
	Task__Timestamp now = protocol_now();

	envelope->timestamp = bh_message_copy(&now);
	envelope->name_space = bh_strdup(name_space);
	envelope->topic = bh_strdup(topic);
	envelope->event = protocol_any(type_url, event);
	return envelope;
}

/* Needs the lock. */
static bool is_waiting(const struct publisher *publisher, const Task__Envelope *envelope)
{
	const ProtobufCBinaryData *bytes = &envelope->event->value;
	const struct entry *entry;

	DL_FOREACH(publisher->queue, entry)
		if (bh_streq(entry->envelope->topic, envelope->topic) &&
		    entry->envelope->event->value.len == bytes->len &&
		    memcmp(entry->envelope->event->value.data, bytes->data, bytes->len) == 0)
			return true;
	return false;
}

static void enqueue(struct publisher *publisher, const char *topic, const void *event, bool once)
{
	bh_auto(bh_message_freep) Task__Envelope *envelope =
		wrap(publisher->invocation->name_space, topic, event);
	bh_guard(&publisher->lock);
	struct entry *entry;

	if (!*publisher->invocation->events_address || (once && is_waiting(publisher, envelope)))
		return;
	if (publisher->count == QUEUE_MAX) {
		bh_warn("publish %s: dropped, since containerd takes no events", topic);
		return;
	}
	entry = bh_new(struct entry);
	entry->envelope = bh_take(&envelope);
	DL_APPEND(publisher->queue, entry);
	publisher->count++;
	pthread_cond_broadcast(&publisher->changed);
}

void publisher_send(struct publisher *publisher, const char *topic, const void *event)
{
	enqueue(publisher, topic, event, false);
}

void publisher_send_once(struct publisher *publisher, const char *topic, const void *event)
{
	enqueue(publisher, topic, event, true);
}

void publisher_flush(struct publisher *publisher, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	bh_guard(&publisher->lock);

	while (publisher->queue && bh_cond_wait(&publisher->changed, &publisher->lock, deadline_ms))
		;
}
