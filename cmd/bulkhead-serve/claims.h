/*
 * How the brokers on one data folder keep out of each other's way. Each of these is a lock in the
 * kernel, so it ends with its holder, however that ends.
 */
#pragma once

#include "base/err.h"

/* Keeps the descriptor of BROKER_FOLDER. */
int claims_open(int folder_fd, struct bh_err *err);

/* Says that a name is in use for as long as this process, or a fork of it, lives. */
int claims_add(const char *name, struct bh_err *err);

/* Whether another broker uses a name. In doubt, it does. */
bool claims_has_other(const char *name);

/* Waits until no other broker is preparing the templates. Closing the result ends our turn. */
int claims_await_turn(struct bh_err *err);
