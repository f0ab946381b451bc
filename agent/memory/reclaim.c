#include "agent/memory/reclaim.h"

#include "agent/child.h"
#include "base/file.h"
#include "base/log.h"

/* A short pause, like that of `docker commit`, keeps the cache. */
#define DELAY_MS 2000

/* Compaction walks all of the guest's memory. For a small container it costs more than it frees. */
#define WORTHWHILE_BYTES (16 * BH_MIB)

/*
 * Reclaims a cgroup's cache, and then compacts, since only free blocks of 2 MiB are reported to the
 * host.
 */
static int reclaim_all(const void *argument, void **reply, struct bh_err *err)
{
	const struct reclaim *reclaim = argument;
	int result = bh_write_setting(reclaim->group_fd, "memory.reclaim", "1P", err);

	if (result < 0 && result != -EAGAIN) /* EAGAIN: there was less than we asked for */
		return result;
	return bh_write_setting(AT_FDCWD, "/proc/sys/vm/compact_memory", "1", err);
}

static void report(void *context, const void *reply, const struct bh_err *err)
{
	if (err)
		bh_debug("give up a paused container's page cache: %s", err->text);
}

static bool is_worthwhile(int group_fd)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored;

	return bh_read_file(group_fd, "memory.current", BH_KIB, &text, &ignored) == 0 &&
	       strtoull(bh_buf_text(&text), NULL, 10) >= WORTHWHILE_BYTES;
}

static void start_job(struct bh_timer *timer)
{
	struct reclaim *reclaim = bh_container_of(timer, struct reclaim, timer);
	struct agent_job job = { reclaim_all, reclaim, .keep_fd = reclaim->group_fd };
	struct bh_err err;

	if (is_worthwhile(reclaim->group_fd) && job_start(&job, report, NULL, &err) < 0)
		report(NULL, NULL, &err);
}

void reclaim_soon(struct reclaim *reclaim, int group_fd)
{
	reclaim->timer.expired = start_job;
	reclaim->group_fd = group_fd;
	bh_timer_start(agent_loop, &reclaim->timer, DELAY_MS);
}

void reclaim_cancel(struct reclaim *reclaim)
{
	bh_timer_stop(agent_loop, &reclaim->timer);
}
