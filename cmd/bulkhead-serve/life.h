/* A sandbox's time: its timeout, its pauses and its end. Each of these needs an operation. */
#pragma once

#include "table.h"

/* Gives the timeout that a request asks for, or refuses it. */
int life_timeout(const Serve__Body *body, uint32_t *out_s, struct bh_err *err);

/* Starts the clock of a sandbox that is about to run. */
void life_begin(Serve__Tenancy *tenancy, uint32_t timeout_s);

/* Tells the supervisor when its sandbox ends, in case that we are not there then. */
int life_tell_supervisor(const struct store_entry *entry, struct bh_err *err);

/* Resumes a sandbox, unless it runs. Returns whether it did. It needs the exclusive lock. */
int life_wake(struct served *served, struct store_entry *entry, uint32_t timeout_s,
	      struct bh_err *err);

/* Gives a sandbox that is locked the operator's present rules. Returns whether it had others. */
int life_renew_policy(struct store_entry *entry, struct bh_err *err);

/* Whether it is being killed or paused at its timeout. This one needs no operation. */
bool life_is_expiring(const struct served *served);

/* Takes over the sandboxes of an earlier broker, and starts to watch the time. */
int life_start(struct bh_err *err);
