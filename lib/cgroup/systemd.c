#include "cgroup/systemd.h"

#include <dlfcn.h>
#include <pthread.h>
#include <systemd/sd-bus.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "oci/cgroup_files.h"
#include "oci/names.h"

#define SERVICE "org.freedesktop.systemd1"
#define OBJECT "/org/freedesktop/systemd1"
#define MANAGER SERVICE ".Manager"
#define JOB_TIMEOUT_MS 30000

/* clang-format off */
#define SD_BUS_FUNCTIONS(X) \
	X(open_system) X(open_user) X(flush_close_unref) X(call) X(error_free) \
	X(get_property_string) X(match_signal) X(process) X(wait) X(message_new_method_call) \
	X(message_append) X(message_append_array) X(message_open_container) \
	X(message_close_container) X(message_read) X(message_unref)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(sd_bus_##name) *name;
	SD_BUS_FUNCTIONS(DECLARE)
} sd;
static bool loaded;

static void load(void)
{
	void *library = dlopen("libsystemd.so.0", RTLD_LAZY | RTLD_LOCAL);

	loaded = library;
#define RESOLVE(name) loaded = loaded && (sd.name = dlsym(library, "sd_bus_" #name));
	SD_BUS_FUNCTIONS(RESOLVE)
}

/* One connection for each operation: they are few, and sd-bus is not thread-safe. */
struct session {
	sd_bus *bus;
	sd_bus_message *request, *reply;
	sd_bus_error error;
	const char *job; /* in reply */
	char *job_result;
};

static void session_close(struct session *s)
{
	if (!loaded)
		return;
	free(s->job_result);
	sd.error_free(&s->error);
	sd.message_unref(s->request);
	sd.message_unref(s->reply);
	sd.flush_close_unref(s->bus);
}

static int session_open(struct session *s, const struct scope *scope, struct bh_err *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int result;

	pthread_once(&once, load);
	if (!loaded)
		return bh_refuse(
			err, ENOTSUP,
			"systemd cgroups need libsystemd.so.0: install it, or use the cgroupfs driver");
	result = scope->user_bus ? sd.open_user(&s->bus) : sd.open_system(&s->bus);
	if (result < 0)
		return bh_fail(err, -result,
			       "systemd cgroups were asked for: connect to the %s's D-Bus",
			       scope->user_bus ? "user" : "system");
	return 0;
}

static int session_fail(const struct session *s, int result, const struct scope *scope,
			struct bh_err *err)
{
	if (s->error.message)
		return bh_refuse(err, -result, "systemd unit %s: %s", scope->unit,
				 s->error.message);
	return bh_fail(err, -result, "systemd unit %s", scope->unit);
}

static int on_job_removed(sd_bus_message *signal, void *context, sd_bus_error *unused)
{
	struct session *s = context;
	const char *job, *unit, *result;
	uint32_t id;

	if (sd.message_read(signal, "uoss", &id, &job, &unit, &result) > 0 &&
	    bh_streq(job, s->job) && !s->job_result)
		s->job_result = bh_strdup(result);
	return 0;
}

/* Sends the request, which starts a job, and waits for its end. Returns 0 or -errno. */
static int run_job(struct session *s)
{
	int64_t deadline_ms = bh_deadline_ms(JOB_TIMEOUT_MS);
	int result = sd.match_signal(s->bus, NULL, SERVICE, OBJECT, MANAGER, "JobRemoved",
				     on_job_removed, s);

	if (result >= 0)
		result = sd.call(s->bus, s->request, 0, &s->error, &s->reply);
	if (result >= 0)
		result = sd.message_read(s->reply, "o", &s->job);
	while (result >= 0 && !s->job_result) {
		int left_ms = bh_left_ms(deadline_ms);

		result = left_ms > 0 ? sd.process(s->bus, NULL) : -ETIMEDOUT;
		if (result == 0)
			result = sd.wait(s->bus, left_ms * UINT64_C(1000));
	}
	return bh_min(result, 0);
}

static int new_request(struct session *s, const char *method)
{
	return sd.message_new_method_call(s->bus, &s->request, SERVICE, OBJECT, MANAGER, method);
}

static bool has_suffix(const char *text, const char *suffix)
{
	return strlen(text) > strlen(suffix) &&
	       bh_streq(text + strlen(text) - strlen(suffix), suffix);
}

static bool is_slice(const char *name)
{
	return bh_streq(name, "-.slice") || (has_suffix(name, ".slice") && *name != '-' &&
					     !strstr(name, "--") && !has_suffix(name, "-.slice"));
}

int scope_parse(const char *path, struct scope *scope, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	char *name = copy;
	const char *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");

	if (!name || !*name || strchr(name, ':') || strchr(path, '/'))
		return bh_refuse(
			err, EINVAL,
			"expected cgroupsPath to be of format \"slice:prefix:name\" for systemd cgroups, got \"%s\" instead",
			path);
	if (*slice && !is_slice(slice))
		return bh_refuse(err, EINVAL, "invalid slice name: %s", slice);
	if (has_suffix(name, ".slice"))
		return bh_refuse(err, ENOTSUP,
				 "cgroupsPath \"%s\" names a slice, which can hold no process",
				 path);
	scope->slice = bh_strdup(*slice ? slice : scope->user_bus ? "user.slice" : "system.slice");
	scope->unit = bh_format("%s-%s.scope", prefix, name);
	return 0;
}

/* systemd.slice(5): a-b.slice lies in a.slice, and -.slice is the root. */
char *scope_relative_path(const struct scope *scope)
{
	struct bh_buf path = { 0 };
	const char *slice = scope->slice;

	if (!bh_streq(slice, "-.slice")) {
		for (const char *dash = slice; (dash = strchr(dash + 1, '-'));)
			bh_buf_printf(&path, "/%.*s.slice", (int)(dash - slice), slice);
		bh_buf_printf(&path, "/%s", slice);
	}
	bh_buf_printf(&path, "/%s", scope->unit);
	return (char *)path.data;
}

int scope_manager_path(const struct scope *scope, char **out, struct bh_err *err)
{
	bh_auto(session_close) struct session s = { 0 };
	int result;

	if (session_open(&s, scope, err) < 0)
		return bh_err_result(err);
	result = sd.get_property_string(s.bus, SERVICE, OBJECT, MANAGER, "ControlGroup", &s.error,
					out);
	return result < 0 ? session_fail(&s, result, scope, err) : 0;
}

int scope_start(const struct scope *scope, pid_t pid, struct bh_err *err)
{
	bh_auto(session_close) struct session s = { 0 };
	int result;

	if (session_open(&s, scope, err) < 0)
		return bh_err_result(err);
	result = new_request(&s, "StartTransientUnit");
	/* clang-format off */
	if (result >= 0)
		result = sd.message_append(s.request, "ssa(sv)a(sa(sv))", scope->unit, "replace", 6,
					   "Description", "s", "bulkhead sandbox",
					   "Slice", "s", scope->slice,
					   "Delegate", "b", true,
					   "DefaultDependencies", "b", false,
					   "CollectMode", "s", "inactive-or-failed",
					   "PIDs", "au", 1, (uint32_t)pid, 0);
	/* clang-format on */
	if (result >= 0)
		result = run_job(&s);
	if (result < 0)
		return session_fail(&s, result, scope, err);
	if (!bh_streq(s.job_result, "done"))
		return bh_refuse(err, EIO, "systemd unit %s did not start: %s", scope->unit,
				 s.job_result);
	return 0;
}

/* Appends a number. That fails only for lack of memory, and then so does the call. */
static void add_number(sd_bus_message *request, const char *name, uint64_t value)
{
	sd.message_append(request, "(sv)", name, "t", value);
}

static void add_mask(sd_bus_message *request, const char *name, const char *list)
{
	struct bh_err err;
	cpu_set_t set;

	if (!list || !*list || oci_cpu_list_parse(list, &set, &err) < 0)
		return;
	sd.message_open_container(request, 'r', "sv");
	sd.message_append(request, "s", name);
	sd.message_open_container(request, 'v', "ay");
	sd.message_append_array(request, 'y', &set, sizeof(set));
	sd.message_close_container(request);
	sd.message_close_container(request);
}

/* Appends the memory limits. As a uint64_t, -1 is systemd's infinity. */
static void add_memory(sd_bus_message *request, const Oci__Memory *memory, bool unified)
{
	if (memory->limit)
		add_number(request, unified ? "MemoryMax" : "MemoryLimit", memory->limit);
	if (unified && memory->reservation)
		add_number(request, "MemoryLow", memory->reservation);
	if (unified && memory->swap && memory->limit > 0)
		add_number(request, "MemorySwapMax",
			   memory->swap < 0 ? -1 : memory->swap - memory->limit);
}

static void add_cpu(sd_bus_message *request, const Oci__Cpu *cpu, bool unified)
{
	uint64_t period_us = cpu->period ?: 100000;

	if (cpu->shares && !cpu->idle)
		add_number(request, unified ? "CPUWeight" : "CPUShares",
			   unified ? cgroup_cpu_weight(cpu->shares) : cpu->shares);
	if (cpu->period)
		add_number(request, "CPUQuotaPeriodUSec", cpu->period);
	/* systemd stores whole percents of a CPU, and would round down. */
	if (cpu->quota)
		add_number(request, "CPUQuotaPerSecUSec",
			   cpu->quota < 0 ? UINT64_MAX
					  : (cpu->quota * 100 + period_us - 1) / period_us * 10000);
	if (unified) {
		add_mask(request, "AllowedCPUs", cpu->cpus);
		add_mask(request, "AllowedMemoryNodes", cpu->mems);
	}
}

/*
 * Appends the I/O weight. systemd scales it for BFQ, whose weight is the spec's, and on v2 we undo
 * that.
 */
static void add_block_io(sd_bus_message *request, const Oci__BlockIo *io, bool unified)
{
	if (io->weight && unified)
		add_number(request, "IOWeight",
			   io->weight <= 100 ? io->weight : 100 + (io->weight - 100) * 11);
	else if (io->weight)
		add_number(request, "BlockIOWeight", io->weight);
}

int scope_set(const struct scope *scope, const Oci__Resources *limits, bool unified,
	      struct bh_err *err)
{
	bh_auto(session_close) struct session s = { 0 };
	int result;

	if (session_open(&s, scope, err) < 0)
		return bh_err_result(err);
	result = new_request(&s, "SetUnitProperties");
	if (result < 0)
		return session_fail(&s, result, scope, err);
	sd.message_append(s.request, "sb", scope->unit, true);
	sd.message_open_container(s.request, 'a', "(sv)");
	if (limits->memory)
		add_memory(s.request, limits->memory, unified);
	if (limits->cpu)
		add_cpu(s.request, limits->cpu, unified);
	if (limits->block_io)
		add_block_io(s.request, limits->block_io, unified);
	sd.message_close_container(s.request);
	result = sd.call(s.bus, s.request, 0, &s.error, NULL);
	return result < 0 ? session_fail(&s, result, scope, err) : 0;
}

int scope_stop(const struct scope *scope, struct bh_err *err)
{
	bh_auto(session_close) struct session s = { 0 };
	int result;

	if (session_open(&s, scope, err) < 0)
		return bh_err_result(err);
	result = new_request(&s, "StopUnit");
	if (result >= 0)
		result = sd.message_append(s.request, "ss", scope->unit, "replace");
	if (result >= 0)
		result = run_job(&s);
	if (result < 0 && !bh_streq(s.error.name, SERVICE ".NoSuchUnit"))
		return session_fail(&s, result, scope, err);
	return 0;
}
