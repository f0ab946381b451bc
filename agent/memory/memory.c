/*
 * The cgroup above the containers has a memory.high somewhat below the guest's RAM. A process that
 * passes it drops page cache, or else is put to sleep, and is never killed. The kernel reports
 * either in memory.events.local, so nothing here runs until memory is short.
 */
#include "agent/memory/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>

#include "agent/container/group.h"
#include "agent/events.h"
#include "agent/memory/headroom.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "protocol/memory.pb-c.h"

#define SAMPLE_INTERVAL_MS 20 /* the least time between two samples */
#define STALL_MS 60000	      /* the driver tries a block again after 50 s */
#define NO_THROTTLE UINT64_MAX
#define HUGE_PAGE_DEFRAG "/sys/kernel/mm/transparent_hugepage/defrag"

static struct bh_watch pressure;
static struct bh_timer sample_timer;
static uint64_t high_bytes = NO_THROTTLE;
static struct memory_sample refault_window;

static Memory__GrantRequest grant = { .may_ask = true };
static bool asked; /* and not answered yet */
static uint64_t boot_bytes, total_bytes;
static int64_t stall_deadline_ms;

static struct ttrpc_call *waiter;
static uint64_t awaited_bytes;

static int take_sample(struct memory_sample *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf stat = { 0 }, used = { 0 }, guest = { 0 };
	const char *keys;

	if (bh_read_file(AT_FDCWD, GROUP_PARENT "/memory.stat", BH_MIB, &stat, err) < 0 ||
	    bh_read_file(AT_FDCWD, GROUP_PARENT "/memory.current", BH_KIB, &used, err) < 0 ||
	    bh_read_file(AT_FDCWD, "/proc/meminfo", BH_MIB, &guest, err) < 0)
		return bh_err_result(err);
	keys = bh_buf_text(&stat);
	*out = (struct memory_sample){
		.time_ms = bh_now_ms(),
		.total_bytes = bh_keyed_number(bh_buf_text(&guest), "MemTotal:") * BH_KIB,
		.available_bytes = bh_keyed_number(bh_buf_text(&guest), "MemAvailable:") * BH_KIB,
		.used_bytes = strtoull(bh_buf_text(&used), NULL, 10),
		.cache_bytes = bh_keyed_number(keys, "active_file") +
			       bh_keyed_number(keys, "inactive_file") +
			       bh_keyed_number(keys, "slab_reclaimable"),
		.refaulted_bytes = bh_keyed_number(keys, "workingset_refault_file") * getpagesize(),
	};
	return 0;
}

/*
 * Sets the containers' memory.high. While it is set, huge page defrag is "always", which lets a
 * fault sleep. Otherwise MAP_POPULATE and mlock would run 128 MiB past memory.high between two
 * delays.
 */
static int set_throttle(uint64_t bytes, struct bh_err *err)
{
	bool on = bytes != NO_THROTTLE;
	struct bh_err ignored; /* a kernel may be built without huge pages */
	char text[24] = "max";

	if (bytes == high_bytes)
		return 0;
	if (on != (high_bytes != NO_THROTTLE))
		bh_write_setting(AT_FDCWD, HUGE_PAGE_DEFRAG, on ? "always" : "madvise", &ignored);
	if (on)
		snprintf(text, sizeof(text), "%" PRIu64, bytes);
	high_bytes = bytes;
	return bh_write_setting(AT_FDCWD, GROUP_PARENT "/memory.high", text, err);
}

/*
 * Records the guest's new size, and resizes /dev/shm, which a container may bind. The kernel works
 * a percentage out only once.
 */
static void note_size(uint64_t bytes)
{
	total_bytes = bytes;
	stall_deadline_ms = bh_deadline_ms(STALL_MS);
	if (mount(NULL, "/dev/shm", NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, "size=100%") < 0)
		bh_warn("resize /dev/shm: %m");
}

static void answer_waiter(bool stalled)
{
	struct bh_err err;

	if (waiter && total_bytes >= boot_bytes + awaited_bytes) {
		ttrpc_reply(bh_take(&waiter), NULL);
	} else if (waiter && stalled) {
		bh_err_set(&err, EIO, false,
			   "the guest's kernel took only %" PRIu64 " of %" PRIu64 " new MiB",
			   (total_bytes - boot_bytes) / BH_MIB, awaited_bytes / BH_MIB);
		ttrpc_reply_error(bh_take(&waiter), &err);
	}
}

static void ask_if_short(const struct memory_sample *now)
{
	if (headroom_lacks_memory(now, high_bytes))
		events_post_shortage(AGENT__EVENT__KIND__LOW_MEMORY);
	else if (headroom_lacks_cache(now, &refault_window))
		events_post_shortage(AGENT__EVENT__KIND__LOW_CACHE);
	else
		return;
	asked = true;
}

/* Follows RAM as it arrives, moves memory.high with it, and asks for more. */
static int review(struct bh_err *err)
{
	struct memory_sample now;
	bool grew, incomplete, stalled, throttling = high_bytes != NO_THROTTLE;

	if (take_sample(&now, err) < 0)
		return bh_err_result(err);
	grew = now.total_bytes != total_bytes;
	if (grew)
		note_size(now.total_bytes);
	incomplete = total_bytes < boot_bytes + grant.added_bytes;
	stalled = incomplete && bh_left_ms(stall_deadline_ms) == 0;
	answer_waiter(stalled);
	if (incomplete && !stalled)
		bh_timer_start(agent_loop, &sample_timer, SAMPLE_INTERVAL_MS);

	/* If no more RAM will come, a process has to reach the OOM killer instead of sleeping. */
	if (stalled || !(grant.may_ask || (incomplete && throttling)))
		return set_throttle(NO_THROTTLE, err);
	/* A value below what is in use would make this process reclaim, which can block. */
	if ((grew || !throttling) &&
	    set_throttle(bh_max(headroom_high_bytes(&now), now.used_bytes), err) < 0)
		return bh_err_result(err);
	if (!incomplete && !asked)
		ask_if_short(&now);
	return 0;
}

static void review_or_warn(void)
{
	struct bh_err err;

	if (review(&err) < 0)
		bh_warn("follow the guest's memory: %s", err.text);
}

static void on_sample_timer(struct bh_timer *timer)
{
	bh_loop_modify(agent_loop, &pressure, EPOLLPRI | EPOLLONESHOT);
	review_or_warn();
}

static void pressure_ready(struct bh_watch *watch, uint32_t events)
{
	char text[256];

	if (pread(watch->fd, text, sizeof(text), 0) < 0) /* this clears its readiness */
		bh_warn("read memory.events.local: %m");
	bh_timer_start(agent_loop, &sample_timer, SAMPLE_INTERVAL_MS);
	review_or_warn();
}

static int handle_grant(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Memory__GrantRequest *request = message;

	if (request->added_bytes > grant.added_bytes)
		stall_deadline_ms = bh_deadline_ms(STALL_MS);
	if (request->serial > grant.serial)
		grant = *request;
	asked = false;
	if (request->awaited_bytes) {
		if (waiter) /* the host has given up on it */
			ttrpc_reply(waiter, NULL);
		waiter = call;
		awaited_bytes = request->awaited_bytes;
	}
	review_or_warn();
	return request->awaited_bytes ? TTRPC_LATER : 0;
}

static int boot(struct bh_err *err)
{
	struct memory_sample now;

	sample_timer.expired = on_sample_timer;
	pressure.ready = pressure_ready;
	pressure.fd = open(GROUP_PARENT "/memory.events.local", O_RDONLY | O_CLOEXEC);
	if (pressure.fd < 0)
		return bh_fail(err, errno, "open memory.events.local");
	if (take_sample(&now, err) < 0 || set_throttle(headroom_high_bytes(&now), err) < 0)
		return bh_err_result(err);
	boot_bytes = now.total_bytes;
	note_size(boot_bytes);
	return bh_loop_add(agent_loop, &pressure, EPOLLPRI | EPOLLONESHOT, err);
}

static const struct ttrpc_method methods[] = {
	{ "Grant", handle_grant },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &memory__memory__descriptor,
					  .methods = methods };

const struct agent_service memory_service = { .rpc = &rpc, .boot = boot };
