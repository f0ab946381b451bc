/* The task protocol's messages, and the small conversions that its users share. */
#pragma once

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "task.pb-c.h"
#include "ttrpc/wire.h"

#define TASK_SERVICE_V2 "containerd.task.v2.Task"
#define TASK_SERVICE_V3 "containerd.task.v3.Task"

static inline Task__Timestamp protocol_now(void)
{
	Task__Timestamp time = TASK__TIMESTAMP__INIT;
	int64_t now_ns = bh_clock_ns(CLOCK_REALTIME);

	time.seconds = now_ns / BH_NS_PER_S;
	time.nanos = (int32_t)(now_ns % BH_NS_PER_S);
	return time;
}

/* The caller frees the result with bh_message_free. */
static inline Task__Any *protocol_any(const char *type_url, const void *message)
{
	Task__Any *any = bh_message_new(&task__any__descriptor);

	any->type_url = bh_strdup(type_url);
	any->value = wire_pack(message);
	return any;
}
