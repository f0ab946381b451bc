#include "builds/api.h"

#include "answer.h"
#include "base/alloc.h"
#include "broker.h"
#include "builds/build.h"
#include "text.h"

#define BODY_MAX BH_MIB
#define PIECE_SIZE (512 * BH_KIB) /* of an upload */
#define ENTRIES_MAX 1000	  /* in one answer */
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-:[]"

typedef int responder(struct exchange *exchange, Serve__Call *call, struct bh_err *err);

struct route {
	const char *method;
	const char *pattern; /* its first "*" is the template's name */
	responder *respond;  /* NULL for an upload */
};

struct state {
	const struct route *route;
	Serve__Call *call;
	struct pairs query;
};

static int read_body(const struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	const char *named;

	if (exchange_decode(exchange->body.data, exchange->body.size, &serve__body__descriptor,
			    &call->body, err) < 0)
		return bh_err_result(err);
	named = call->body->target ?: call->body->name ?: "";
	call->id = bh_format("%.*s", (int)strcspn(named, ":"), named);
	return 0;
}

static struct json_writer *begin_build(const Serve__Build *build)
{
	struct json_writer *json = json_begin();

	json_put_string(json, "templateID", build->name);
	json_put_string(json, "buildID", build->id);
	return json;
}

static int request_build(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__BuildReport *report = NULL;
	struct json_writer *json;

	if (read_body(exchange, call, err) < 0 ||
	    broker_call("RequestBuild", call, NULL, &report, err) < 0)
		return bh_err_result(err);
	json = begin_build(report->build);
	json_put_bool(json, "public", false);
	json_put_strings(json, "names", &report->build->name, 1);
	json_put_strings(json, "aliases", &report->build->name, 1);
	json_put_strings(json, "tags", report->build->tags, report->build->n_tags);
	json_close_object(json);
	answer_json(&exchange->answer, 202, json);
	return 0;
}

/* The front of the replica that has the build goes on with build_start. */
static int start_build(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	if (exchange_decode(exchange->body.data, exchange->body.size, &serve__recipe__descriptor,
			    &call->build->recipe, err) < 0 ||
	    broker_call("StartBuild", call, NULL, NULL, err) < 0)
		return bh_err_result(err);
	answer_start(&exchange->answer, 202, NULL);
	return 0;
}

static int read_number(const struct exchange *exchange, const char *name, uint64_t *out,
		       struct bh_err *err)
{
	const char *text = pairs_get(&((struct state *)exchange->state)->query, name);

	if (text && !text_to_number(text, UINT32_MAX, out))
		return bh_refuse(err, EINVAL, "%s is a number of entries", name);
	return 0;
}

static int get_status(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__BuildReport *report = NULL;
	uint64_t offset = 0, limit = ENTRIES_MAX;
	const ProtobufCEnumValue *status;
	struct json_writer *json;

	if (read_number(exchange, "logsOffset", &offset, err) < 0 ||
	    read_number(exchange, "limit", &limit, err) < 0 ||
	    broker_call("GetBuild", call, NULL, &report, err) < 0)
		return bh_err_result(err);
	status = protobuf_c_enum_descriptor_get_value(&serve__build__status__descriptor,
						      (int)report->build->status);
	json = begin_build(report->build);
	json_put_string(json, "status", status ? status->name : "error");
	build_log_present(json, report->log.data, report->log.len, offset,
			  bh_min(limit, ENTRIES_MAX));
	if (report->build->reason)
		json_put_message(json, "reason", report->build->reason);
	json_close_object(json);
	answer_json(&exchange->answer, 200, json);
	return 0;
}

/* The URL leads the way that the request came, which may be through a proxy. */
static int link_upload(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	const char *host = exchange_header(exchange, "Host") ?: "";
	bool is_tls = front_has_tls ||
		      text_list_has(exchange_header(exchange, "X-Forwarded-Proto") ?: "", "https");
	bh_auto(bh_message_freep) Serve__Upload *upload = NULL;
	bh_auto(bh_freep) char *url = NULL;
	struct json_writer *json;

	if (!*host || host[strspn(host, HOST_CHARACTERS)])
		return bh_refuse(err, EINVAL, "Host is missing or malformed");
	call->build->hash = bh_take(&call->build->id);
	if (broker_call("LinkUpload", call, NULL, &upload, err) < 0)
		return bh_err_result(err);
	url = bh_format("%s://%s%s?ticket=%s", is_tls ? "https" : "http", host, exchange->path,
			upload->ticket);
	json = json_begin();
	json_put_bool(json, "present", upload->present);
	json_put_string(json, "url", url);
	json_close_object(json);
	answer_json(&exchange->answer, 201, json);
	return 0;
}

static int assign_tags(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Tags *reply = NULL;
	struct json_writer *json;

	if (read_body(exchange, call, err) < 0 ||
	    broker_call("AssignTags", call, NULL, &reply, err) < 0)
		return bh_err_result(err);
	json = json_begin();
	json_put_string(json, "buildID", reply->n_tags > 0 ? reply->tags[0]->build_id : "");
	json_open_array(json, "tags");
	for (size_t i = 0; i < reply->n_tags; i++)
		json_put_string(json, NULL, reply->tags[i]->name);
	json_close_array(json);
	json_close_object(json);
	answer_json(&exchange->answer, 201, json);
	return 0;
}

static int remove_tags(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	if (read_body(exchange, call, err) < 0 ||
	    broker_call("RemoveTags", call, NULL, NULL, err) < 0)
		return bh_err_result(err);
	answer_start(&exchange->answer, 204, NULL);
	return 0;
}

static int list_tags(struct exchange *exchange, Serve__Call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Tags *reply = NULL;
	struct json_writer *json;

	if (broker_call("ListTags", call, NULL, &reply, err) < 0)
		return bh_err_result(err);
	json = json_writer_new(0);
	json_open_array(json, NULL);
	for (size_t i = 0; i < reply->n_tags; i++) {
		json_open_object(json, NULL);
		json_put_string(json, "tag", reply->tags[i]->name);
		json_put_string(json, "buildID", reply->tags[i]->build_id);
		json_put_time(json, "createdAt", reply->tags[i]->created_ns);
		json_close_object(json);
	}
	json_close_array(json);
	answer_json(&exchange->answer, 200, json);
	return 0;
}

static const struct route routes[] = {
	{ "POST", "/v3/templates", request_build },
	{ "GET", "/templates/*/files/*", link_upload },
	{ "PUT", "/templates/*/files/*" },
	{ "POST", "/v2/templates/*/builds/*", start_build },
	{ "GET", "/templates/*/builds/*/status", get_status },
	{ "POST", "/templates/tags", assign_tags },
	{ "DELETE", "/templates/tags", remove_tags },
	{ "GET", "/templates/*/tags", list_tags },
};

/* With a call, that gets what the stars stand for. */
static bool matches(const char *pattern, const char *path, Serve__Call *call)
{
	for (char **next = call ? &call->id : NULL; *pattern; pattern++) {
		size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;

		if (length == 0)
			return false;
		if (*pattern == '*' && call) {
			*next = text_unescape(path, length, false);
			next = &call->build->id;
		}
		path += length;
	}
	return !*path;
}

static const struct route *find_route(const struct exchange *exchange)
{
	for (size_t i = 0; i < bh_countof(routes); i++)
		if (bh_streq(routes[i].method, exchange->method) &&
		    matches(routes[i].pattern, exchange->path, NULL))
			return &routes[i];
	return NULL;
}

static int read_head(struct exchange *exchange, struct bh_err *err)
{
	struct state *state = exchange->state;
	Serve__Call *call = state->call = bh_message_new(&serve__call__descriptor);

	state->route = find_route(exchange);
	call->key = bh_strdup(exchange_key(exchange));
	call->peer = bh_strdup(exchange->peer);
	call->build = bh_message_new(&serve__build_call__descriptor);
	matches(state->route->pattern, exchange->path, call);
	return text_parse_query(exchange->query, &state->query, err);
}

static int keyed_begin(struct exchange *exchange, struct bh_err *err)
{
	const struct state *state = exchange->state;

	return read_head(exchange, err) ?: broker_call("CheckKey", state->call, NULL, NULL, err);
}

static int keyed_finish(struct exchange *exchange, struct bh_err *err)
{
	const struct state *state = exchange->state;

	return state->route->respond(exchange, state->call, err);
}

static void release(struct exchange *exchange)
{
	struct state *state = exchange->state;

	bh_message_free(state->call);
	pairs_free(&state->query);
}

static const struct handler keyed_handler = {
	.state_size = sizeof(struct state),
	.body_max = BODY_MAX,
	.begin = keyed_begin,
	.finish = keyed_finish,
	.release = release,
};

/* The upload has a part for as long as the broker has a file of it that is not whole. */
static int send_piece(struct exchange *exchange, bool last, struct bh_err *err)
{
	const Serve__Call *call = ((struct state *)exchange->state)->call;
	bh_auto(bh_message_freep) Serve__Upload *reply = NULL;
	Serve__BuildCall *asked = call->build;
	int result;

	asked->has_last = asked->last = last;
	asked->has_data = true;
	asked->data = (ProtobufCBinaryData){ exchange->body.size, exchange->body.data };
	exchange->body = (struct bh_buf){ 0 };
	result = broker_call("WriteUpload", call, NULL, &reply, err);
	free(asked->data.data);
	asked->data = (ProtobufCBinaryData){ 0 };
	free(asked->part);
	asked->part = result < 0 || last ? NULL : bh_take(&reply->part);
	return result;
}

static int upload_begin(struct exchange *exchange, struct bh_err *err)
{
	const struct state *state = exchange->state;
	Serve__BuildCall *asked;

	if (read_head(exchange, err) < 0)
		return bh_err_result(err);
	asked = state->call->build;
	asked->hash = bh_take(&asked->id);
	asked->ticket = bh_strdup(pairs_get(&state->query, "ticket"));
	return send_piece(exchange, false, err);
}

static int upload_feed(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	if (exchange_keep(exchange, &exchange->body, data, size, err) < 0)
		return bh_err_result(err);
	return exchange->body.size < PIECE_SIZE ? 0 : send_piece(exchange, false, err);
}

static int upload_finish(struct exchange *exchange, struct bh_err *err)
{
	if (send_piece(exchange, true, err) < 0)
		return bh_err_result(err);
	answer_start(&exchange->answer, 200, NULL);
	return 0;
}

static void upload_release(struct exchange *exchange)
{
	const Serve__Call *call = ((struct state *)exchange->state)->call;
	struct bh_err ignored; /* the broker removes it later */

	call->build->has_given_up = call->build->given_up = true;
	if (call->build->part)
		broker_call("WriteUpload", call, NULL, NULL, &ignored);
	release(exchange);
}

static const struct handler archive_handler = {
	.state_size = sizeof(struct state),
	.body_max = 2 * PIECE_SIZE,
	.begin = upload_begin,
	.feed = upload_feed,
	.finish = upload_finish,
	.release = upload_release,
};

/* No template is called "aliases", but one may ask whether "tags" is. */
const struct handler *build_handler_for(const struct exchange *exchange)
{
	const struct route *route = find_route(exchange);

	if (!route || bh_skip_prefix(exchange->path, "/templates/aliases/"))
		return NULL;
	return route->respond ? &keyed_handler : &archive_handler;
}
