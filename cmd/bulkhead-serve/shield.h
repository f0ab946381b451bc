/* Keeps sandboxes away from the public addresses that the host gets while the broker serves. */
#pragma once

#include "base/err.h"

/* Adds the host's addresses to the operator's denials, and notes those that come after this. */
int shield_begin(struct bh_err *err);

/* From now on, each change of them makes a new broker.config->policy, for every sandbox. */
int shield_follow(struct bh_err *err);
