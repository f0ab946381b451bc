/* A sandbox's use of CPU, memory and disk. It is measured when somebody asks, so idle guests sleep.
 */
#include "base/alloc.h"
#include "base/clock.h"
#include "guest/stats.h"
#include "supervisor/client.h"
#include "table.h"

#define HISTORY_MAX 720
#define INTERVAL_MIN_NS BH_NS_PER_S
#define QUESTION_TIMEOUT_MS 5000

static const Serve__Metric *latest(const struct served *served)
{
	const Serve__Page *history = served->history;

	return history->n_metrics > 0 ? history->metrics[history->n_metrics - 1] : NULL;
}

static void remember(Serve__Page *history, const Serve__Metric *metric)
{
	if (history->n_metrics == HISTORY_MAX) {
		bh_message_free(history->metrics[0]);
		memmove(history->metrics, history->metrics + 1,
			--history->n_metrics * sizeof(void *));
	}
	history->metrics = bh_realloc(history->metrics, history->n_metrics + 1, sizeof(void *));
	history->metrics[history->n_metrics++] = bh_message_copy(metric);
}

/* The share of its CPUs since the last sample, or else since its start. The guest may lie. */
static double cpu_percent(const struct served *served, const Serve__Sandbox *sandbox,
			  uint64_t used_us, int64_t now_ns)
{
	int64_t since_ns =
		bh_max(latest(served) ? latest(served)->time_ns : 0, sandbox->tenancy->started_ns);
	uint64_t new_us = used_us >= served->last_cpu_us ? used_us - served->last_cpu_us : used_us;
	double share = (double)new_us * 1000 / (double)bh_max(now_ns - since_ns, 1) /
		       bh_max(sandbox->cpu_count, 1);

	return 100 * bh_min(share, 1.0);
}

static int take_sample(struct served *served, const Serve__Sandbox *sandbox, struct bh_err *err)
{
	Sandbox__V1__ContainerRef container = SANDBOX__V1__CONTAINER_REF__INIT;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	bh_auto(bh_message_freep) Disk__Usage *disk = NULL;
	Serve__Metric metric = SERVE__METRIC__INIT;
	bh_auto(bh_closep) int dir_fd = -1;
	uint64_t used_us;

	container.id = NAMED_CONTAINER;
	if (store_get(broker.host.store, STORE_SANDBOX, served->id, STORE_UNLOCKED, &entry, err) <
	    0)
		return bh_err_result(err);
	dir_fd = store_open_run_folder(entry);
	if (supervisor_ask(dir_fd, "Stats", &container, QUESTION_TIMEOUT_MS, &stats, err) < 0 ||
	    supervisor_ask(dir_fd, "MeasureDisk", NULL, QUESTION_TIMEOUT_MS, &disk, err) < 0)
		return bh_err_result(err);
	used_us = stats_counter(stats, "cpu.stat/usage_usec");
	metric.time_ns = bh_clock_ns(CLOCK_REALTIME);
	metric.cpu_count = sandbox->cpu_count;
	metric.cpu_percent = cpu_percent(served, sandbox, used_us, metric.time_ns);
	metric.memory_used = stats_counter(stats, "memory.current");
	metric.memory_total = sandbox->memory_mib * BH_MIB;
	metric.memory_cache = stats_counter(stats, "memory.stat/file");
	metric.disk_used = disk->used_bytes;
	metric.disk_total = disk->size_bytes;
	served->last_cpu_us = used_us;
	remember(served->history, &metric);
	return 0;
}

static int select_metrics(struct served *served, const Serve__Sandbox *sandbox,
			  struct request *request, struct bh_err *err)
{
	const Serve__Query *query = request->query;
	Serve__Page *reply = request->reply = bh_message_new(&serve__page__descriptor);
	bh_guard(&served->guest_lock);

	served->history = served->history ?: bh_message_new(&serve__page__descriptor);
	if (sandbox->running &&
	    (!latest(served) ||
	     bh_clock_ns(CLOCK_REALTIME) - latest(served)->time_ns >= INTERVAL_MIN_NS) &&
	    take_sample(served, sandbox, err) < 0 && err->reason == BH_REASON_NONE)
		return broker_fault(err); /* one with a reason has just been paused or stopped */
	for (size_t i = 0; i < served->history->n_metrics; i++) {
		const Serve__Metric *metric = served->history->metrics[i];

		if (metric->time_ns >= query->from_ns &&
		    (!query->has_until_ns || metric->time_ns <= query->until_ns))
			remember(reply, metric);
	}
	return 0;
}

int metrics_measure(struct request *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Sandbox *sandbox = NULL;
	bh_auto(served_releasep) struct served *served = NULL;

	if (table_find(request->owner, request->call->id, &served, err) < 0)
		return bh_err_result(err);
	sandbox = served_describe(served);
	return sandbox ? select_metrics(served, sandbox, request, err)
		       : table_refuse_missing(served->id, err);
}
