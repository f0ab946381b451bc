#include "agent/share/writeback.h"

#include <signal.h>
#include <sys/fsuid.h>

#include "agent/container/container.h"
#include "base/process.h"
#include "protocol/fs_write_back.h"
#include "protocol/writeback.pb-c.h"

/* Uses sync, because an unmapping only starts the writes, and neither it nor an exit waits. */
void writeback_flush(void)
{
	setfsgid(FS_GID_WRITE_BACK);
	sync();
	setfsgid(0);
}

static int flush_in_job(const void *argument, void **reply, struct bh_err *err)
{
	writeback_flush();
	return 0;
}

/* Kills a container or an exec. One that has gone already is no failure. */
static int kill_victim(uint32_t number, struct bh_err *err)
{
	struct agent_container *container = container_find(number, err);
	struct process *process = process_find(number, err);

	if (container)
		return group_signal(&container->group, SIGKILL, err);
	if (process)
		bh_process_signal(process->pidfd, SIGKILL);
	return 0;
}

static int handle_flush(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Writeback__FlushRequest *request = message;

	if (request->has_victim && kill_victim(request->victim, err) < 0)
		return bh_err_result(err);
	return agent_job_answer(call, &(struct agent_job){ .run = flush_in_job }, err);
}

static const struct ttrpc_method methods[] = {
	{ "Flush", handle_flush },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &writeback__write_back__descriptor,
					  .methods = methods };

const struct agent_service writeback_service = { .rpc = &rpc };
