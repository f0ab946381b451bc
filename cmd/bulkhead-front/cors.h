/* Lets web pages use the SDK. No request is proved by a cookie, so any origin may ask. */
#pragma once

#include "exchange.h"

extern const struct handler preflight_handler;

bool cors_is_preflight(const struct exchange *exchange);
void cors_allow(struct answer *answer);
