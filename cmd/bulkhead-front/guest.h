/* An exchange's connection to a guest's envd. No call waits without a limit. */
#pragma once

#include "exchange.h"
#include "protocol/envd_frame.h"

/* Has the broker check the exchange's access, and gives its reply unless out is NULL. */
int guest_check(struct exchange *exchange, Serve__Opened **out, struct bh_err *err);

/* Sends a request on a new connection, and gives its opening reply, unless opening is NULL. */
int guest_ask(struct exchange *exchange, const Envd__Request *request, Envd__Reply **opening,
	      struct bh_err *err);

/* Waits for bytes from the guest. -ETIMEDOUT at the deadline, and -ECANCELED if the client goes. */
int guest_await(const struct exchange *exchange, int64_t deadline_ms, struct bh_err *err);

/* Gives the next reply. One with an error is a failure. */
int guest_receive(const struct exchange *exchange, Envd__Reply **out, struct bh_err *err);

/* Sends data as Chunks. It fails early if the guest has already. */
int guest_send(const struct exchange *exchange, const void *data, size_t size, bool for_terminal,
	       struct bh_err *err);

/* Sends the last Chunk, and gives the reply to it. */
int guest_finish(const struct exchange *exchange, Envd__Reply **out, struct bh_err *err);

static inline int guest_refuse_garbage(struct bh_err *err)
{
	return bh_refuse(err, EPROTO, "the sandbox has answered with garbage");
}

/* Words the result of a call in protocol/envd_frame.h. */
int guest_explain(int result, struct bh_err *err);
