/* A file as HTTP shows it: its type, its version and its ranges (RFC 9110, 8, 13 and 14). */
#pragma once

#include "exchange.h"
#include "protocol/envd_frame.h"

/* Puts a Range header into a READ. One that is malformed, or has several ranges, is ignored. */
void download_read_range(const char *header, Envd__Request *request);

/* Whether the request's If-Range, if it has one, names the file as it is now. */
bool download_may_be_partial(const struct exchange *exchange, const Envd__Reply *opening);

/* Sets the answer to a READ that has opened. If it streams, the guest's data is its body. */
int download_answer(struct exchange *exchange, const Envd__Request *request,
		    const Envd__Reply *opening, struct bh_err *err);
