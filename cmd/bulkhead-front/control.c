/* E2B's control API: its routes, and what the broker is asked for each. */
#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "broker.h"
#include "present.h"
#include "text.h"

#define BODY_MAX BH_MIB
#define FIRST_VERSION_TIMEOUT_S 15

struct route {
	const char *method;
	const char *pattern; /* a "*" is the id */
	const char *call;    /* the broker's method */
	presenter *present;
	bool is_first_version; /* it has other defaults than its twin under /v2 */
};

static const struct route routes[] = {
	{ "POST", "/v2/sandboxes", "Create", present_created },
	{ "POST", "/sandboxes", "Create", present_created, true },
	{ "GET", "/v2/sandboxes", "List", present_sandboxes },
	{ "GET", "/sandboxes", "List", present_sandboxes, true },
	{ "GET", "/sandboxes/*", "Get", present_detail },
	{ "DELETE", "/sandboxes/*", "Kill", present_nothing },
	{ "POST", "/v2/sandboxes/*/connect", "Connect", present_connected },
	{ "POST", "/sandboxes/*/connect", "Connect", present_connected },
	{ "POST", "/sandboxes/*/resume", "Connect", present_created, true },
	{ "POST", "/sandboxes/*/timeout", "SetTimeout", present_nothing },
	{ "POST", "/sandboxes/*/pause", "Pause", present_nothing },
	{ "GET", "/sandboxes/*/metrics", "Measure", present_metrics },
	{ "PUT", "/sandboxes/*/network", "SetNetwork", present_nothing },
	{ "POST", "/sandboxes/*/fork", "Fork", present_forks },
	{ "POST", "/sandboxes/*/snapshots", "Snapshot", present_snapshot },
	{ "GET", "/snapshots", "ListSnapshots", present_snapshots },
	{ "DELETE", "/templates/*", "RemoveSnapshot", present_nothing },
	{ "GET", "/templates/aliases/*", "FindTemplate", present_template },
	{ "GET", "/metrics", "Count", present_counts },
	{ "GET", "/health", NULL, present_health },
};

static const struct {
	const char *prefix, *what;
} unbuilt[] = {
	{ "/volume", "volumes" },
	{ "/secrets", "stored secrets" },
};

struct control {
	const struct route *route;
	Serve__Call *call;
};

static bool matches(const char *pattern, const char *path, char **id)
{
	const char *star = strchrnul(pattern, '*');
	size_t before = star - pattern, length;

	if (!*star || strncmp(pattern, path, before) != 0)
		return !*star && bh_streq(pattern, path);
	length = strcspn(path + before, "/");
	if (length == 0 || !bh_streq(star + 1, path + before + length))
		return false;
	*id = text_unescape(path + before, length, false);
	return *id;
}

static const struct route *find_route(const struct exchange *exchange, char **id)
{
	for (const struct route *route = routes; route < routes + bh_countof(routes); route++)
		if (bh_streq(route->method, exchange->method) &&
		    matches(route->pattern, exchange->path, id))
			return route;
	return NULL;
}

static const char *unbuilt_feature(const char *path)
{
	for (size_t i = 0; i < bh_countof(unbuilt); i++)
		if (bh_skip_prefix(path, unbuilt[i].prefix))
			return unbuilt[i].what;
	return NULL;
}

static int control_begin(struct exchange *exchange, struct bh_err *err)
{
	struct control *control = exchange->state;
	Serve__Call *call = control->call = bh_message_new(&serve__call__descriptor);

	control->route = find_route(exchange, &call->id);
	call->key = bh_strdup(exchange_key(exchange));
	call->peer = bh_strdup(exchange->peer);
	call->idempotency_key = bh_strdup(exchange_header(exchange, "Idempotency-Key"));
	if (control->route && !control->route->call)
		return exchange->body_size ? bh_refuse(err, EINVAL, "this request takes no body")
					   : 0;
	if (broker_call("CheckKey", call, NULL, NULL, err) < 0)
		return bh_err_result(err);
	if (control->route)
		return 0;
	if (unbuilt_feature(exchange->path))
		return bh_refuse(err, ENOSYS, "bulkhead does not support %s",
				 unbuilt_feature(exchange->path));
	return bh_refuse(err, ENOENT, "bulkhead has no %.16s %.200s", exchange->method,
			 exchange->path);
}

/* The SDKs encode each key and value once more than a query needs. Others may not. */
static int read_metadata(const char *text, Serve__Query *query, struct bh_err *err)
{
	bh_auto(pairs_free) struct pairs once = { 0 };
	struct pairs twice = { 0 };

	if (text_parse_query(text, &once, err) < 0)
		return bh_wrap(err, "metadata");
	for (size_t i = 0; i < once.count; i++) {
		const char *key = once.items[i]->key, *value = once.items[i]->value;

		pairs_add(&twice, text_unescape(key, strlen(key), false) ?: bh_strdup(key),
			  text_unescape(value, strlen(value), false) ?: bh_strdup(value));
	}
	query->metadata = twice.items;
	query->n_metadata = twice.count;
	return 0;
}

static int read_states(const struct pairs *pairs, Serve__Query *query, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf states = { 0 };

	for (size_t i = 0; i < pairs->count; i++)
		if (bh_streq(pairs->items[i]->key, "state") && *pairs->items[i]->value)
			bh_buf_printf(&states, "%s,", pairs->items[i]->value);
	if (states.size == 0)
		return 0;
	query->has_without_running = query->has_without_paused = true;
	query->without_running = !text_list_has(bh_buf_text(&states), "running");
	query->without_paused = !text_list_has(bh_buf_text(&states), "paused");
	if (query->without_running && query->without_paused)
		return bh_refuse(err, EINVAL, "state is running, paused, or both");
	return 0;
}

static int read_times(const struct pairs *pairs, Serve__Query *query, struct bh_err *err)
{
	const char *after = pairs_get(pairs, "startedAfter");
	const char *start = pairs_get(pairs, "start"), *end = pairs_get(pairs, "end");
	uint64_t start_s = 0, end_s = INT64_MAX / BH_NS_PER_S - 1;

	if ((start && !text_to_number(start, end_s, &start_s)) ||
	    (end && !text_to_number(end, end_s, &end_s)))
		return bh_refuse(err, EINVAL, "start and end are seconds since 1970");
	query->has_from_ns = query->has_until_ns = true;
	query->from_ns = (int64_t)start_s * BH_NS_PER_S;
	query->until_ns = (int64_t)(end_s + 1) * BH_NS_PER_S - 1;
	if (after && !text_to_time(after, &query->from_ns))
		return bh_refuse(err, EINVAL,
				 "startedAfter is a time such as 2026-01-31T12:00:00Z");
	return 0;
}

static int read_query(const char *text, Serve__Query *query, struct bh_err *err)
{
	bh_auto(pairs_free) struct pairs pairs = { 0 };
	const char *limit, *order;
	uint64_t number = 0;

	if (text_parse_query(text, &pairs, err) < 0)
		return bh_err_result(err);
	limit = pairs_get(&pairs, "limit");
	order = pairs_get(&pairs, "order") ?: "desc";
	if (!bh_streq(order, "asc") && !bh_streq(order, "desc"))
		return bh_refuse(err, EINVAL, "order is asc or desc");
	query->has_oldest_first = query->oldest_first = bh_streq(order, "asc");
	query->has_limit = limit != NULL;
	query->limit = limit && text_to_number(limit, UINT32_MAX, &number) ? number : 0;
	query->template_id = bh_strdup(pairs_get(&pairs, "template"));
	query->sandbox_id = bh_strdup(pairs_get(&pairs, "sandboxID"));
	query->name = bh_strdup(pairs_get(&pairs, "name"));
	query->next_token = bh_strdup(pairs_get(&pairs, "nextToken"));
	return read_states(&pairs, query, err)
		       ?: read_times(&pairs, query, err)
		       ?: read_metadata(pairs_get(&pairs, "metadata") ?: "", query, err);
}

static int read_request(const struct exchange *exchange, const struct route *route,
			Serve__Call *call, struct bh_err *err)
{
	const struct bh_buf *body = &exchange->body;

	call->query = bh_message_new(&serve__query__descriptor);
	if (read_query(exchange->query, call->query, err) < 0)
		return bh_err_result(err);
	if (bh_streq(route->method, "PUT"))
		return exchange_decode(body->data, body->size, &serve__network__descriptor,
				       &call->network, err);
	if (exchange_decode(body->data, body->size, &serve__body__descriptor, &call->body, err) < 0)
		return bh_err_result(err);
	if (route->is_first_version) {
		call->body->timeout =
			call->body->has_timeout ? call->body->timeout : FIRST_VERSION_TIMEOUT_S;
		call->body->has_timeout = true;
		call->query->has_without_paused = call->query->without_paused = true;
	}
	return 0;
}

static int control_finish(struct exchange *exchange, struct bh_err *err)
{
	const struct control *control = exchange->state;
	const struct route *route = control->route;
	bh_auto(bh_message_freep) void *reply = NULL;

	if (route->call && (read_request(exchange, route, control->call, err) < 0 ||
			    broker_call(route->call, control->call, NULL, &reply, err) < 0))
		return bh_err_result(err);
	route->present(&exchange->answer, control->call, reply);
	return 0;
}

static void control_release(struct exchange *exchange)
{
	bh_message_free(((struct control *)exchange->state)->call);
}

const struct handler control_handler = {
	.state_size = sizeof(struct control),
	.body_max = BODY_MAX,
	.cross_origin = true,
	.begin = control_begin,
	.finish = control_finish,
	.release = control_release,
};
