#include "capacity.h"

#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "broker.h"
#include "cgroup/room.h"

#define MEMINFO_SIZE_MAX (64 * BH_KIB)
#define MEMORY_RESERVE (256 * BH_MIB)
#define MEMORY_OF_A_START (128 * BH_MIB)
#define DISK_RESERVE BH_GIB
#define TRANSFER_MARGIN_MIB 1024 /* so that transfers cannot keep sandboxes from starting */
#define STARTS_PER_CPU 2
#define STARTS_MIN 8
#define TURN_TIMEOUT_MS 45000 /* the SDKs give up after a minute */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t start_ended = PTHREAD_COND_INITIALIZER;
static uint32_t starts;

static struct cgroup_place cgroup;

static void find_cgroup(void)
{
	cgroup = cgroup_place_of_sandboxes();
}

static uint64_t free_on_disk(int dir_fd)
{
	struct statvfs disk = { 0 };

	fstatvfs(dir_fd, &disk);
	return (uint64_t)disk.f_bavail * disk.f_frsize;
}

struct capacity capacity_measure(int dir_fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored; /* there is then no room */
	uint64_t available;

	pthread_once(&once, find_cgroup);
	bh_read_file(AT_FDCWD, "/proc/meminfo", MEMINFO_SIZE_MAX, &text, &ignored);
	available = bh_keyed_number(bh_buf_text(&text), "MemAvailable:") * BH_KIB;
	return (struct capacity){ bh_min(available, cgroup_memory_room(&cgroup)),
				  free_on_disk(dir_fd) };
}

int capacity_check_save(struct capacity free, uint32_t memory_mib, struct bh_err *err)
{
	if (free.disk_bytes < memory_mib * BH_MIB + DISK_RESERVE)
		return bh_refuse(err, EAGAIN, "the host's disk is nearly full: try again later");
	return 0;
}

/* A guest takes memory as it needs it, so what is left must let one more grow to its limit. */
int capacity_check(struct capacity free, uint32_t memory_mib, uint32_t starting, struct bh_err *err)
{
	if (free.memory_bytes < memory_mib * BH_MIB + starting * MEMORY_OF_A_START + MEMORY_RESERVE)
		return bh_refuse(
			err, EAGAIN,
			"the host has too little free memory for a sandbox of %u MiB: try again later",
			memory_mib);
	return capacity_check_save(free, 0, err);
}

int capacity_check_host_save(uint32_t memory_mib, struct bh_err *err)
{
	const struct capacity free = { .disk_bytes = free_on_disk(broker.host.store->fd) };

	return capacity_check_save(free, memory_mib, err);
}

int capacity_check_host_transfer(struct bh_err *err)
{
	return capacity_check_host_save(TRANSFER_MARGIN_MIB, err);
}

int capacity_check_host(uint32_t starting, struct bh_err *err)
{
	return capacity_check(capacity_measure(broker.host.store->fd),
			      broker.config->policy->limits->memory_mib, starting, err);
}

/* With no room beside the starts that are under way, it waits to see what those have taken. */
int capacity_begin_start(struct bh_err *err)
{
	uint32_t most = bh_max(STARTS_PER_CPU * sysconf(_SC_NPROCESSORS_ONLN), STARTS_MIN);
	int64_t deadline_ms = bh_deadline_ms(TURN_TIMEOUT_MS);
	bh_guard(&lock);

	while (starts >= most || capacity_check_host(starts, err) < 0) {
		if (starts == 0)
			return bh_err_result(err);
		if (!bh_cond_wait(&start_ended, &lock, deadline_ms))
			return bh_refuse(err, EAGAIN,
					 "too many sandboxes are starting: try again later");
	}
	starts++;
	return 0;
}

void capacity_end_start(void)
{
	bh_guard(&lock);

	starts--;
	pthread_cond_broadcast(&start_ended);
}
