#include "agent/cpus.h"

#include <sched.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "protocol/cpus.pb-c.h"

#define ARRIVAL_WAIT_MS 60000
#define ARRIVAL_RETRY_US 2000

/* Brings one vCPU online. Under QEMU its file appears only once ACPI has announced it. */
void cpus_use_one(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* This includes those that come later. The kernel keeps to the process's cpuset by itself. */
void cpus_use_all(void)
{
	cpu_set_t cpus;

	memset(&cpus, 0xff, sizeof(cpus));
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

static int bring_online(uint32_t number, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("/sys/devices/system/cpu/cpu%u/online", number);
	int64_t deadline_ms = bh_deadline_ms(ARRIVAL_WAIT_MS);

	while (access(path, F_OK) < 0) {
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, ENODEV,
					 "the guest's kernel did not notice vCPU %u: build it with "
					 "CONFIG_ACPI_HOTPLUG_CPU",
					 number);
		usleep(ARRIVAL_RETRY_US);
	}
	if (bh_write_setting(AT_FDCWD, path, "1", err) < 0)
		return bh_wrap(err, "start vCPU %u in the guest", number);
	return 0;
}

static int bring_all_online(const void *argument, void **reply, struct bh_err *err)
{
	const Cpus__OnlineRequest *request = argument;

	for (size_t i = 0; i < request->n_numbers; i++)
		if (bring_online(request->numbers[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

static int handle_online(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return agent_job_answer(call, &(struct agent_job){ bring_all_online, request }, err);
}

static const struct ttrpc_method methods[] = {
	{ "Online", handle_online },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &cpus__cpus__descriptor,
					  .methods = methods };

const struct agent_service cpus_service = { .rpc = &rpc };
