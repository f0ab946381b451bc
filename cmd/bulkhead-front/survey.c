#include "survey.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/thread.h"
#include "peer.h"

struct question {
	uint32_t self;
	const struct ttrpc_request *request;
	struct response *response;
	pthread_t thread;
	bool has_thread;
};

int survey_ask(uint32_t self, uint32_t number, const struct ttrpc_request *request, void *reply,
	       struct bh_err *err)
{
	return number == self ? broker_call_here(request, reply, err)
			      : peer_call(number, request, reply, err);
}

int survey_list(Serve__Replicas **out, struct bh_err *err)
{
	return broker_call_here(
		&(struct ttrpc_request){ &serve__broker__descriptor, "ListReplicas" }, out, err);
}

static void *ask(void *argument)
{
	const struct question *question = argument;
	struct response *response = question->response;

	response->result = survey_ask(question->self, response->number, question->request,
				      &response->reply, &response->err);
	return NULL;
}

static void put(struct question *question, bool hurries)
{
	struct response *response = question->response;

	if (hurries && peer_is_hanging(response->number))
		response->result =
			bh_refuse(&response->err, EHOSTUNREACH,
				  "replica %u cannot be reached: it hangs", response->number);
	else if (bh_thread_start(&question->thread, ask, question, &response->err) < 0)
		response->result = bh_err_result(&response->err);
	else
		question->has_thread = true;
}

int survey_take(uint32_t self, const struct ttrpc_request *request, bool hurries,
		struct survey *out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Replicas *replicas = NULL;
	bh_auto(bh_freep) struct question *questions = NULL;

	if (survey_list(&replicas, err) < 0)
		return bh_err_result(err);
	out->count = replicas->n_numbers;
	out->responses = bh_alloc(out->count, sizeof(struct response));
	questions = bh_alloc(out->count, sizeof(struct question));
	for (size_t i = 0; i < out->count; i++) {
		out->responses[i].number = replicas->numbers[i];
		questions[i] = (struct question){ self, request, &out->responses[i] };
		put(&questions[i], hurries);
	}
	for (size_t i = 0; i < out->count; i++)
		if (questions[i].has_thread)
			pthread_join(questions[i].thread, NULL);
	return 0;
}

struct response *survey_success(const struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++)
		if (survey->responses[i].result == 0)
			return &survey->responses[i];
	return NULL;
}

int survey_check(const struct survey *survey, struct bh_err *err)
{
	for (size_t i = 0; i < survey->count; i++) {
		const struct response *response = &survey->responses[i];

		if (response->result < 0 && response->result != -ENOENT) {
			*err = response->err;
			return bh_err_result(err);
		}
	}
	return 0;
}

void survey_free(struct survey *survey)
{
	while (survey->count > 0)
		bh_message_free(survey->responses[--survey->count].reply);
	free(bh_take(&survey->responses));
}
