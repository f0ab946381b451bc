#include "cors.h"

#include "answer.h"

#define PREFLIGHT_KEPT_S "7200"

bool cors_is_preflight(const struct exchange *exchange)
{
	return bh_streq(exchange->method, "OPTIONS") &&
	       exchange_header(exchange, "Access-Control-Request-Method");
}

void cors_allow(struct answer *answer)
{
	answer_add_header(answer, "Access-Control-Allow-Origin", "*");
	answer_add_header(answer, "Access-Control-Expose-Headers", "*");
}

static int preflight_begin(struct exchange *exchange, struct bh_err *err)
{
	return 0;
}

static int preflight_finish(struct exchange *exchange, struct bh_err *err)
{
	struct answer *answer = &exchange->answer;

	answer_start(answer, 204, NULL);
	answer_add_header(answer, "Access-Control-Allow-Methods", "*");
	answer_add_header(answer, "Access-Control-Allow-Headers", "*, Authorization");
	answer_add_header(answer, "Access-Control-Max-Age", PREFLIGHT_KEPT_S);
	return 0;
}

const struct handler preflight_handler = {
	.cross_origin = true,
	.begin = preflight_begin,
	.finish = preflight_finish,
};
