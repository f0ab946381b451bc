/* What the host has yet to hear about: exits and OOM kills, in order. */
#pragma once

#include "rpc/ttrpc.h"

void events_post_exit(uint32_t process, int status);
void events_post_oom(uint32_t container);

/* The handler of NextEvents. */
int events_next(struct ttrpc_call *call, const void *request, struct bh_err *err);
