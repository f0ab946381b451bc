/* What the host has yet to hear about: exits, stops, OOM kills and requests for RAM, in order. */
#pragma once

#include "protocol/agent.pb-c.h"
#include "ttrpc/ttrpc.h"

/* output is copied. For an exit it may be NULL. */
void events_post_exit(uint32_t process, int status, const Agent__OutputOffsets *output);
void events_post_stop(uint32_t process, const Agent__OutputOffsets *output);
void events_post_oom(uint32_t container);
void events_post_shortage(Agent__Event__Kind kind);

/* The handler of NextEvents. */
int events_next(struct ttrpc_call *call, const void *request, struct bh_err *err);

/* Stops or resumes both sending events and forgetting them. */
void events_hold(bool hold);

/* Makes the events after this one the next that are sent, to a host that has replaced the last. */
void events_rewind(uint64_t sequence);
