/* E2B's routes for builds, their uploads, and tags. */
#pragma once

#include "exchange.h"

/* Returns the handler for a request to one of those, or NULL. */
const struct handler *build_handler_for(const struct exchange *exchange);
