#include "present.h"

#include <inttypes.h>

#include "answer.h"
#include "base/clock.h"

/* The SDKs choose what to ask for by this. It is the first that has all that we serve. */
#define ENVD_VERSION_SHOWN "0.6.4"
#define STATUS_CLASSES 5

static _Atomic uint64_t answers[STATUS_CLASSES];

void present_nothing(struct answer *answer, const Serve__Call *call, const void *reply)
{
	answer_start(answer, 204, NULL);
}

void present_health(struct answer *answer, const Serve__Call *call, const void *reply)
{
	answer_start(answer, 200, "text/plain");
	bh_buf_printf(&answer->body, "ok\n");
}

static void put_names(struct json_writer *json, const Serve__Sandbox *sandbox)
{
	json_put_string(json, "sandboxID", sandbox->id);
	json_put_string(json, "templateID", sandbox->tenancy->template_id);
	json_put_string(json, "alias", sandbox->tenancy->template_id);
	json_put_string(json, "clientID", "bulkhead");
	json_put_string(json, "envdVersion", ENVD_VERSION_SHOWN);
}

/* There is always a traffic token, as the interpreter's SDK sends no other with some requests. */
static void put_handle(struct json_writer *json, const Serve__Sandbox *sandbox)
{
	put_names(json, sandbox);
	json_put_string(json, "envdAccessToken", sandbox->tenancy->envd_token);
	json_put_string(json, "trafficAccessToken", sandbox->tenancy->traffic_token);
	json_put_string(json, "domain", front_domain);
}

static void put_https_ports(struct json_writer *json, const Serve__Network *network)
{
	json_open_array(json, "httpsPorts");
	for (size_t i = 0; i < network->n_https_ports; i++)
		json_put_uint(json, NULL, network->https_ports[i]);
	json_close_array(json);
}

static void put_state(struct json_writer *json, const Serve__Sandbox *sandbox)
{
	const Serve__Tenancy *tenancy = sandbox->tenancy;

	json_put_time(json, "startedAt", tenancy->started_ns);
	json_put_time(json, "endAt", tenancy->end_ns);
	json_put_string(json, "state", sandbox->running ? "running" : "paused");
	json_put_uint(json, "cpuCount", sandbox->cpu_count);
	json_put_uint(json, "memoryMB", sandbox->memory_mib);
	json_put_uint(json, "diskSizeMB", sandbox->disk_mib);
	json_put_pairs(json, "metadata", tenancy->metadata, tenancy->n_metadata);
}

static void put_rules(struct json_writer *json, const Serve__HostRulesEntry *entry)
{
	json_open_array(json, entry->key);
	for (size_t i = 0; i < entry->n_value; i++)
		json_put_message(json, NULL, entry->value[i]);
	json_close_array(json);
}

static void put_network(struct json_writer *json, const Serve__Network *network)
{
	if (network->has_allow_internet_access)
		json_put_bool(json, "allowInternetAccess", network->allow_internet_access);
	json_open_object(json, "network");
	if (network->n_allow_out > 0)
		json_put_strings(json, "allowOut", network->allow_out, network->n_allow_out);
	if (network->n_deny_out > 0)
		json_put_strings(json, "denyOut", network->deny_out, network->n_deny_out);
	if (network->n_rules > 0) {
		json_open_object(json, "rules");
		for (size_t i = 0; i < network->n_rules; i++)
			put_rules(json, network->rules[i]);
		json_close_object(json);
	}
	json_put_bool(json, "allowPublicTraffic",
		      !network->has_allow_public_traffic || network->allow_public_traffic);
	if (network->n_https_ports > 0)
		put_https_ports(json, network);
	if (network->mask_request_host)
		json_put_string(json, "maskRequestHost", network->mask_request_host);
	json_close_object(json);
}

static void present_handle(struct answer *answer, unsigned status, const Serve__Sandbox *sandbox)
{
	struct json_writer *json = json_begin();

	put_handle(json, sandbox);
	json_close_object(json);
	answer_json(answer, status, json);
}

void present_created(struct answer *answer, const Serve__Call *call, const void *reply)
{
	present_handle(answer, 201, reply);
}

void present_connected(struct answer *answer, const Serve__Call *call, const void *reply)
{
	present_handle(answer, ((const Serve__Sandbox *)reply)->resumed ? 201 : 200, reply);
}

void present_detail(struct answer *answer, const Serve__Call *call, const void *reply)
{
	const Serve__Sandbox *sandbox = reply;
	struct json_writer *json = json_begin();

	put_handle(json, sandbox);
	put_state(json, sandbox);
	put_network(json, sandbox->tenancy->network);
	json_open_object(json, "lifecycle");
	json_put_string(json, "onTimeout", sandbox->tenancy->auto_pause ? "pause" : "kill");
	json_put_bool(json, "autoResume", sandbox->tenancy->auto_resume);
	json_close_object(json);
	json_close_object(json);
	answer_json(answer, 200, json);
}

static struct json_writer *begin_list(void)
{
	struct json_writer *json = json_writer_new(0);

	json_open_array(json, NULL);
	return json;
}

static void end_list(struct answer *answer, unsigned status, struct json_writer *json,
		     const Serve__Page *page)
{
	json_close_array(json);
	answer_json(answer, status, json);
	if (page->next_token)
		answer_add_header(answer, "X-Next-Token", page->next_token);
}

void present_sandboxes(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = begin_list();
	const Serve__Page *page = reply;

	for (size_t i = 0; i < page->n_sandboxes; i++) {
		json_open_object(json, NULL);
		put_names(json, page->sandboxes[i]);
		put_state(json, page->sandboxes[i]);
		json_close_object(json);
	}
	end_list(answer, 200, json, page);
}

void present_forks(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = begin_list();
	const Serve__Page *page = reply;

	for (size_t i = 0; i < page->n_sandboxes; i++) {
		json_open_object(json, NULL);
		json_open_object(json, "sandbox");
		put_handle(json, page->sandboxes[i]);
		json_close_object(json);
		json_close_object(json);
	}
	for (size_t i = 0; i < page->n_failures; i++) {
		json_open_object(json, NULL);
		json_open_object(json, "error");
		json_put_uint(json, "code", answer_status_of((int)page->failures[i]->code));
		json_put_string(json, "message", page->failures[i]->text);
		json_close_object(json);
		json_close_object(json);
	}
	end_list(answer, 201, json, page);
}

void present_metrics(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = begin_list();
	const Serve__Page *page = reply;

	for (size_t i = 0; i < page->n_metrics; i++) {
		const Serve__Metric *metric = page->metrics[i];

		json_open_object(json, NULL);
		json_put_time(json, "timestamp", metric->time_ns);
		json_put_int(json, "timestampUnix", metric->time_ns / BH_NS_PER_S);
		json_put_uint(json, "cpuCount", metric->cpu_count);
		json_put_double(json, "cpuUsedPct", metric->cpu_percent);
		json_put_uint(json, "memUsed", metric->memory_used);
		json_put_uint(json, "memTotal", metric->memory_total);
		json_put_uint(json, "memCache", metric->memory_cache);
		json_put_uint(json, "diskUsed", metric->disk_used);
		json_put_uint(json, "diskTotal", metric->disk_total);
		json_close_object(json);
	}
	end_list(answer, 200, json, page);
}

static void put_snapshot(struct json_writer *json, const Serve__SnapshotInfo *snapshot)
{
	json_open_object(json, NULL);
	json_put_string(json, "snapshotID", snapshot->id);
	json_put_strings(json, "names", &snapshot->id, 1);
	json_close_object(json);
}

void present_snapshot(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = json_writer_new(0);

	put_snapshot(json, reply);
	answer_json(answer, 201, json);
}

void present_snapshots(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = begin_list();
	const Serve__Page *page = reply;

	for (size_t i = 0; i < page->n_snapshots; i++)
		put_snapshot(json, page->snapshots[i]);
	end_list(answer, 200, json, page);
}

void present_template(struct answer *answer, const Serve__Call *call, const void *reply)
{
	struct json_writer *json = json_begin();

	json_put_string(json, "templateID", call->id);
	json_put_bool(json, "public", false);
	json_close_object(json);
	answer_json(answer, 200, json);
}

void present_count_answer(unsigned status)
{
	answers[bh_min(bh_max(status / 100, 1), STATUS_CLASSES) - 1]++;
}

static void put_family(struct bh_buf *out, const char *name, const char *type, const char *help)
{
	bh_buf_printf(out, "# HELP bulkhead_%s %s\n# TYPE bulkhead_%s %s\n", name, help, name,
		      type);
}

/* In Prometheus's text format. */
void present_counts(struct answer *answer, const Serve__Call *call, const void *reply)
{
	const Serve__Counts *counts = reply;
	struct bh_buf *out = &answer->body;

	answer_start(answer, 200, "text/plain; version=0.0.4");
	put_family(out, "sandboxes", "gauge", "This key's sandboxes.");
	bh_buf_printf(out, "bulkhead_sandboxes{state=\"running\"} %u\n", counts->running);
	bh_buf_printf(out, "bulkhead_sandboxes{state=\"paused\"} %u\n", counts->paused);
	put_family(out, "sandboxes_running_max", "gauge", "How many of them may run.");
	bh_buf_printf(out, "bulkhead_sandboxes_running_max %u\n", counts->running_max);
	put_family(out, "memory_limit_bytes", "gauge", "The sum of the limits of those that run.");
	bh_buf_printf(out, "bulkhead_memory_limit_bytes %" PRIu64 "\n",
		      counts->memory_mib * BH_MIB);
	put_family(out, "sandboxes_ready", "gauge", "The sandboxes that the server keeps ready.");
	bh_buf_printf(out, "bulkhead_sandboxes_ready %u\n", counts->ready);
	put_family(out, "http_answers_total", "counter", "The whole server's answers, by status.");
	for (unsigned i = 0; i < STATUS_CLASSES; i++)
		bh_buf_printf(out, "bulkhead_http_answers_total{status=\"%uxx\"} %" PRIu64 "\n",
			      i + 1, answers[i]);
}
