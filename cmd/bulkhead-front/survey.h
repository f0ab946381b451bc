/* One call, made of all replicas at once. */
#pragma once

#include "broker.h"

struct response {
	uint32_t number;
	int result;
	void *reply;
	struct bh_err err;
};

/* In the order of the replicas' numbers. Starts as { 0 }. */
struct survey {
	struct response *responses;
	size_t count;
};

/* Calls one replica, which may be self. It fails as peer_call does. */
int survey_ask(uint32_t self, uint32_t number, const struct ttrpc_request *request, void *reply,
	       struct bh_err *err);

/* Lists the replicas. The caller frees *out. */
int survey_list(Serve__Replicas **out, struct bh_err *err);

/* Waits for each replica. In a hurry, those that have just hung count as lost. */
int survey_take(uint32_t self, const struct ttrpc_request *request, bool hurries,
		struct survey *out, struct bh_err *err);

/* Returns the first response with no error, or NULL. */
struct response *survey_success(const struct survey *survey);

/* Fails as the first replica did that has neither succeeded nor said -ENOENT. */
int survey_check(const struct survey *survey, struct bh_err *err);

void survey_free(struct survey *survey);
