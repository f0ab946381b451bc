#include "route.h"

#include <zlib.h>

#include "base/alloc.h"
#include "base/message.h"
#include "protocol/serve_launch.h"
#include "protocol/serve_page.h"
#include "survey.h"

#define ID_ALPHABET "abcdefghijklmnopqrstuvwxyz234567"

struct errand {
	uint32_t self;
	const struct ttrpc_request *request;
	const Serve__Call *call; /* the request's message, or NULL if that is of another type */
	void *reply;
};

typedef int router(const struct errand *errand, struct bh_err *err);

bool route_replica_of(const char *id, uint32_t *out)
{
	const char *digits;
	size_t count;

	if (!id || id[0] != 'i' || strspn(id, ID_ALPHABET) < SERVE_ID_LENGTH)
		return false;
	digits = id + SERVE_ID_LENGTH;
	count = strspn(digits, "0123456789");
	if ((digits[count] && digits[count] != ':') || (count > 1 && digits[0] == '0') ||
	    strtoul(digits, NULL, 10) > SERVE_REPLICA_MAX)
		return false;
	*out = strtoul(digits, NULL, 10);
	return true;
}

static uint32_t replica_of(const struct errand *errand, const char *id)
{
	uint32_t number = errand->self;

	route_replica_of(id, &number);
	return number;
}

static int send_to(const struct errand *errand, uint32_t number, struct bh_err *err)
{
	return survey_ask(errand->self, number, errand->request, errand->reply, err);
}

/* Asks all replicas about the errand's message, by a method that changes nothing. */
static int inquire(const struct errand *errand, const char *method, bool hurries,
		   struct survey *out, struct bh_err *err)
{
	const struct ttrpc_request request = { errand->request->service, method,
					       errand->request->message };

	return survey_take(errand->self, &request, hurries, out, err);
}

static int send_here(const struct errand *errand, struct bh_err *err)
{
	return send_to(errand, errand->self, err);
}

static int send_by_id(const struct errand *errand, struct bh_err *err)
{
	return send_to(errand, replica_of(errand, errand->call ? errand->call->id : NULL), err);
}

/* A signed URL names no sandbox. If none fits it, our own broker refuses it, and logs that. */
static int send_access(const struct errand *errand, struct bh_err *err)
{
	const Serve__Access *access = errand->request->message;
	bh_auto(survey_free) struct survey survey = { 0 };
	const struct response *signer;

	if (access->id || !access->signature)
		return send_to(errand, replica_of(errand, access->id), err);
	if (inquire(errand, "FindSigner", false, &survey, err) < 0)
		return bh_err_result(err);
	signer = survey_success(&survey);
	return signer ? send_to(errand, signer->number, err)
		      : survey_check(&survey, err) ?: send_here(errand, err);
}

/* How much a refusal tells the caller, or 0 if it is final, and no other replica is to be tried. */
static int weight_of(int code)
{
	switch (code) {
	case ENOENT:
		return 1;
	case EHOSTUNREACH:
		return 2;
	case EDQUOT:
		return 3;
	case EAGAIN:
		return 4;
	default:
		return 0;
	}
}

/* Tries first, and then each after it, until one has what the call needs and room for it. */
static int send_in_turn(const struct errand *errand, uint32_t first, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Replicas *replicas = NULL;
	int result = send_to(errand, first, err);
	struct bh_err next;
	size_t start = 0;

	if (result == 0 || weight_of(err->code) == 0)
		return result;
	if (survey_list(&replicas, err) < 0)
		return bh_err_result(err);
	while (start < replicas->n_numbers && replicas->numbers[start] < first)
		start++;
	for (size_t i = 0; i < replicas->n_numbers && weight_of(err->code) > 0; i++) {
		uint32_t number = replicas->numbers[(start + i) % replicas->n_numbers];

		if (number == first)
			continue;
		if (send_to(errand, number, &next) == 0)
			return 0;
		if (weight_of(next.code) == 0 || weight_of(next.code) > weight_of(err->code))
			*err = next;
	}
	return bh_err_result(err);
}

/* A name that a user chose may look like an id, so that only says where to start. */
static int send_by_name(const struct errand *errand, struct bh_err *err)
{
	return send_in_turn(errand, replica_of(errand, errand->call->id), err);
}

/* Every replica chooses the same for one key, so that two attempts at one create meet. */
static uint32_t choose_by_key(const struct errand *errand, const struct survey *survey)
{
	const char *key = errand->call->idempotency_key;
	size_t start = crc32(0, (const Bytef *)key, strlen(key));

	for (size_t i = 0; i < survey->count; i++) {
		const struct response *response = &survey->responses[(start + i) % survey->count];

		if (response->result == -ENOENT)
			return response->number;
	}
	return errand->self;
}

static int send_create(const struct errand *errand, struct bh_err *err)
{
	const Serve__Body *body = errand->call->body;
	bh_auto(survey_free) struct survey survey = { 0 };
	uint32_t first = errand->self;

	if (route_replica_of(body ? body->template_id : NULL, &first) ||
	    !errand->call->idempotency_key)
		return send_in_turn(errand, first, err);
	if (inquire(errand, "FindRepeated", true, &survey, err) < 0)
		return bh_err_result(err);
	if (survey_success(&survey))
		return send_to(errand, survey_success(&survey)->number, err);
	return send_in_turn(errand, choose_by_key(errand, &survey), err);
}

static void take_items(struct page *page, Serve__Page *part)
{
	while (part->n_sandboxes > 0) {
		Serve__Sandbox *sandbox = part->sandboxes[--part->n_sandboxes];

		page_add(page, sandbox->tenancy->started_ns, sandbox->id, sandbox);
	}
	while (part->n_snapshots > 0) {
		Serve__SnapshotInfo *snapshot = part->snapshots[--part->n_snapshots];

		page_add(page, snapshot->created_ns, snapshot->id, snapshot);
	}
}

/*
 * Each replica gives its own page after the token, so the first of them all are among those. If
 * they all fit in one page and some replica has more, then they were all that replica's.
 */
static int gather(const struct errand *errand, Serve__Page *whole, void *field, size_t *count,
		  struct bh_err *err)
{
	static const Serve__Query no_query = SERVE__QUERY__INIT;
	bh_auto(survey_free) struct survey survey = { 0 };
	bh_auto(page_free) struct page page = { 0 };
	const char *token = NULL;

	if (inquire(errand, errand->request->method, false, &survey, err) < 0 ||
	    survey_check(&survey, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < survey.count; i++) {
		Serve__Page *part = survey.responses[i].reply;

		if (part) {
			take_items(&page, part);
			token = token ?: part->next_token;
		}
	}
	if (page_cut(&page, errand->call->query ?: &no_query, field, count, &whole->next_token,
		     err) < 0)
		return bh_err_result(err);
	whole->next_token = whole->next_token ?: bh_strdup(token);
	*(void **)errand->reply = bh_message_copy(whole);
	return 0;
}

static int gather_sandboxes(const struct errand *errand, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Page *whole = bh_message_new(&serve__page__descriptor);

	return gather(errand, whole, &whole->sandboxes, &whole->n_sandboxes, err);
}

static int gather_snapshots(const struct errand *errand, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Page *whole = bh_message_new(&serve__page__descriptor);

	return gather(errand, whole, &whole->snapshots, &whole->n_snapshots, err);
}

/* Any other method goes by its id. */
static const struct {
	const char *method;
	router *send;
} routers[] = {
	{ "Check", send_access },     { "CheckKey", send_here },
	{ "Create", send_create },    { "FindTemplate", send_by_name },
	{ "List", gather_sandboxes }, { "ListSnapshots", gather_snapshots },
	{ "Open", send_access },      { "RemoveSnapshot", send_by_name },
};

int route_call(uint32_t self, const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	const ProtobufCMessage *message = request->message;
	bool is_call = message && message->descriptor == &serve__call__descriptor;
	const struct errand errand = { self, request, is_call ? request->message : NULL, reply };
	router *send = send_by_id;

	for (size_t i = 0; i < bh_countof(routers); i++)
		if (bh_streq(routers[i].method, request->method))
			send = routers[i].send;
	if (send(&errand, err) == 0)
		return 0;
	if (err->code == EHOSTUNREACH || err->code == ECONNRESET)
		err->code = EAGAIN;
	return bh_err_result(err);
}
