#include "route.h"

#include <zlib.h>

#include "base/alloc.h"
#include "base/message.h"
#include "names.h"
#include "protocol/serve_launch.h"
#include "protocol/serve_page.h"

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

/* A build's id is a UUID, which a replica ends with its number. */
static uint32_t replica_of_build(const struct errand *errand)
{
	const char *id = errand->call->build->id, *digits;

	if (strlen(id) != SERVE_BUILD_ID_LENGTH)
		return errand->self;
	digits = id + SERVE_BUILD_ID_LENGTH - SERVE_REPLICA_DIGITS;
	return digits[strspn(digits, "0123456789")] ? errand->self : strtoul(digits, NULL, 10);
}

static int send_to(const struct errand *errand, uint32_t number, struct bh_err *err)
{
	return survey_ask(errand->self, number, errand->request, errand->reply, err);
}

/* Calls a method of all replicas with the errand's message. */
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
	const Serve__Call *call = errand->call;

	if (call && call->build && call->build->id)
		return send_to(errand, replica_of_build(errand), err);
	return send_to(errand, replica_of(errand, call ? call->id : NULL), err);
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

/* Every replica chooses the same for one key, so that two calls at the same moment meet. */
static uint32_t choose_by_key(const struct errand *errand, const struct survey *survey,
			      const char *key)
{
	size_t start = crc32(0, (const Bytef *)key, strlen(key));

	for (size_t i = 0; i < survey->count; i++) {
		const struct response *response = &survey->responses[(start + i) % survey->count];

		if (response->result == -ENOENT)
			return response->number;
	}
	return errand->self;
}

/* Returns whether a replica that answers has a template or a snapshot of the key's by that name. */
static int find_holder(const struct errand *errand, const char *id, uint32_t *out,
		       struct bh_err *err)
{
	bh_auto(survey_free) struct survey survey = { 0 };
	const struct response *holder;

	if (!id)
		return false;
	if (names_survey(errand->self, errand->call, id, true, &survey, err) < 0)
		return bh_err_result(err);
	holder = names_holder(&survey, id);
	if (holder)
		*out = holder->number;
	return holder != NULL;
}

/* A key's own template goes no further, where the operator's image of that name might be taken. */
static int place_sandbox(const struct errand *errand, uint32_t first, struct bh_err *err)
{
	const char *id = errand->call->body ? errand->call->body->template_id : NULL;
	int is_own = find_holder(errand, id, &first, err);

	if (is_own < 0)
		return is_own;
	if (is_own && send_to(errand, first, err) == 0)
		return 0;
	if (is_own && err->code != ENOENT) /* or else a newer one has just replaced it */
		return bh_err_result(err);
	return send_in_turn(errand, first, err);
}

static int send_create(const struct errand *errand, struct bh_err *err)
{
	const char *key = errand->call->idempotency_key;
	bh_auto(survey_free) struct survey survey = { 0 };

	if (!key)
		return place_sandbox(errand, errand->self, err);
	if (inquire(errand, "FindRepeated", true, &survey, err) < 0)
		return bh_err_result(err);
	if (survey_success(&survey))
		return send_to(errand, survey_success(&survey)->number, err);
	return place_sandbox(errand, choose_by_key(errand, &survey, key), err);
}

/* Removes from other replicas what a call has just replaced. */
static void settle(const struct errand *errand, const char *id)
{
	struct bh_err ignored; /* the next use of the name does it too */

	find_holder(errand, id, &(uint32_t){ 0 }, &ignored);
}

static int send_snapshot(const struct errand *errand, struct bh_err *err)
{
	if (send_by_id(errand, err) < 0)
		return bh_err_result(err);
	settle(errand, errand->call->body ? errand->call->body->name : NULL);
	return 0;
}

static int send_finish(const struct errand *errand, struct bh_err *err)
{
	if (send_by_id(errand, err) < 0)
		return bh_err_result(err);
	settle(errand, errand->call->id);
	return 0;
}

/* A key's builds are all on one replica, so that each can start from what another has made. */
static int send_to_builds(const struct errand *errand, struct bh_err *err)
{
	bh_auto(survey_free) struct survey survey = { 0 };

	if (inquire(errand, "FindBuilds", true, &survey, err) < 0)
		return bh_err_result(err);
	if (survey_success(&survey))
		return send_to(errand, survey_success(&survey)->number, err);
	return survey_check(&survey, err)
		       ?: send_to(errand, choose_by_key(errand, &survey, errand->call->key), err);
}

static int send_start(const struct errand *errand, struct bh_err *err)
{
	const char *base = errand->call->build->recipe->from_template;
	uint32_t number = replica_of_build(errand), holder = number;

	if (find_holder(errand, base, &holder, err) < 0)
		return bh_err_result(err);
	if (holder != number)
		return bh_refuse(
			err, EINVAL,
			"\"%.200s\" is on replica %u, and this key's builds run on replica %u: build on an image, or on a template that was built",
			base, holder, number);
	return send_to(errand, number, err);
}

/* It has no key to find the builds by. Its first piece gets an id for the others. */
static int send_upload(const struct errand *errand, struct bh_err *err)
{
	const char *part = errand->call->build->part;

	return part ? send_to(errand, replica_of(errand, part), err)
		    : send_in_turn(errand, errand->self, err);
}

/* Surveys the call's name. It needs every replica, since any may have a tag of it. */
static int survey_name(const struct errand *errand, struct survey *out, struct bh_err *err)
{
	return names_survey(errand->self, errand->call, errand->call->id, false, out, err)
		       ?: survey_check(out, err);
}

static int send_assignment(const struct errand *errand, struct bh_err *err)
{
	const Serve__Call *call = errand->call;
	bh_auto(survey_free) struct survey survey = { 0 };
	const struct response *holder;

	if (survey_name(errand, &survey, err) < 0)
		return bh_err_result(err);
	holder = names_holder(&survey, call->body->target);
	if (send_to(errand, holder ? holder->number : errand->self, err) < 0)
		return bh_err_result(err);
	settle(errand, call->id);
	return 0;
}

static int gather_tags(const struct errand *errand, struct bh_err *err)
{
	bh_auto(survey_free) struct survey survey = { 0 };

	if (survey_name(errand, &survey, err) < 0)
		return bh_err_result(err);
	if (!survey_success(&survey))
		return send_here(errand, err);
	*(void **)errand->reply = names_merge(&survey);
	return 0;
}

/* Nothing is removed while a replica is lost, for it could bring the name back. */
static int send_removal(const struct errand *errand, struct bh_err *err)
{
	bh_auto(survey_free) struct survey before = { 0 }, removals = { 0 };

	if (survey_name(errand, &before, err) < 0 ||
	    inquire(errand, errand->request->method, false, &removals, err) < 0 ||
	    survey_check(&removals, err) < 0)
		return bh_err_result(err);
	if (survey_success(&removals))
		return 0;
	*err = removals.responses[0].err;
	return bh_err_result(err);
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
	{ "AssignTags", send_assignment },
	{ "Check", send_access },
	{ "CheckKey", send_here },
	{ "Create", send_create },
	{ "FindTemplate", send_by_name },
	{ "FinishBuild", send_finish },
	{ "LinkUpload", send_to_builds },
	{ "List", gather_sandboxes },
	{ "ListSnapshots", gather_snapshots },
	{ "ListTags", gather_tags },
	{ "Open", send_access },
	{ "RemoveSnapshot", send_removal },
	{ "RemoveTags", send_removal },
	{ "RequestBuild", send_to_builds },
	{ "Snapshot", send_snapshot },
	{ "StartBuild", send_start },
	{ "WriteUpload", send_upload },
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
