/* A process's stdio. The supervisor only connects the streams, and copies none of their bytes. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <utlist.h>

#include "base/message.h"
#include "protocol/envd.pb-c.h"
#include "protocol/vm.h"
#include "sandbox/internal.h"

/* The host's vsock ports for a process's streams follow from its number. */
#define FIRST_PORT 0x10000
#define PORTS_PER_PROCESS 3
#define NUMBER_MAX ((UINT32_MAX - FIRST_PORT) / PORTS_PER_PROCESS - 1)

/* Beyond these the vsock device would drop a process's streams, and tell nobody. */
#define PROCESSES_MAX ((VSOCK_CONNECTIONS_MAX - VSOCK_ACCEPTED_MAX) / PORTS_PER_PROCESS - 1)

static int assign_ports(struct process *process, const struct process_stdio *stdio,
			struct bh_err *err)
{
	struct sandbox *sandbox = process->container->sandbox;
	uint32_t port = FIRST_PORT + process->number * PORTS_PER_PROCESS;
	const struct process *other;
	bh_guard(&sandbox->lock);
	int count = 0;

	DL_FOREACH(sandbox->processes, other)
		count += other->stdio.stdin_port && !other->ended;
	if (count >= PROCESSES_MAX)
		return bh_refuse(
			err, EAGAIN,
			"a sandbox runs at most %d containers and execs at once: wait for some to exit",
			PROCESSES_MAX);
	if (process->number > NUMBER_MAX)
		return bh_refuse(err, EOVERFLOW,
				 "this sandbox has run all the processes that it can: restart it");
	process->stdio.stdin_port = port;
	process->stdio.stdout_port = port + 1;
	process->stdio.stderr_port = port + 2;
	process->stdio.has_stderr_port = !stdio->terminal && !stdio->joined_output;
	process->terminal = stdio->terminal;
	process->owns_group = stdio->owns_group && !stdio->terminal;
	process->suspendable = stdio->suspendable;
	process->earlier_losses = process->container->reported_losses;
	return 0;
}

int streams_keep(struct process *process, const struct bh_fds *streams, struct bh_err *err)
{
	struct bh_fds *kept = &process->kept_streams;
	bh_guard(&process->container->sandbox->lock);

	while (process->owns_group && kept->count < streams->count) {
		int fd = fcntl(streams->fd[kept->count], F_DUPFD_CLOEXEC, 0);

		if (fd < 0)
			return bh_fail(err, errno, "keep the process's streams");
		kept->fd[kept->count++] = fd;
	}
	return 0;
}

void process_abandon_output(struct process *process)
{
	struct bh_fds *kept = &process->kept_streams;
	bh_guard(&process->container->sandbox->lock);

	while (kept->count > STDOUT_FILENO)
		close(kept->fd[--kept->count]);
}

bool streams_have_unread_output(const struct process *process)
{
	int queued = 0;

	for (size_t i = STDOUT_FILENO; i < process->kept_streams.count && queued == 0; i++)
		ioctl(process->kept_streams.fd[i], FIONREAD, &queued);
	return queued > 0;
}

int process_open_streams(struct process *process, const struct process_stdio *stdio,
			 struct bh_fds *out, struct bh_err *err)
{
	struct sandbox *sandbox = process->container->sandbox;
	bh_auto(bh_fds_close) struct bh_fds streams = { 0 };
	bool may_be_full;

	if (sandbox_check_running(sandbox, err) < 0 || assign_ports(process, stdio, err) < 0)
		return bh_err_result(err);
	/* A stream that the VM dropped would read as empty, so ask, unless the VM is still new. */
	may_be_full = atomic_exchange(&sandbox->has_had_streams, true);
	while (streams.count < (process->stdio.has_stderr_port ? 3 : 2)) {
		uint32_t port = process->stdio.stdin_port + streams.count;
		int fd = may_be_full ? vm_connect_checked(sandbox->vm, port,
							  AGENT__PORT__PORT_STDIO, err)
				     : vm_connect(sandbox->vm, port, AGENT__PORT__PORT_STDIO, true,
						  err);

		if (fd < 0)
			return guest_explain(sandbox, err);
		streams.fd[streams.count++] = fd;
	}
	if (streams_keep(process, &streams, err) < 0)
		return bh_err_result(err);
	*out = streams;
	streams.count = 0;
	return 0;
}

int sandbox_dial_envd(struct sandbox *sandbox, struct bh_err *err)
{
	uint32_t port = FIRST_PORT + sandbox->envd_dials++ % INT32_MAX;
	int fd;

	if (sandbox_await_ready(sandbox, err) < 0)
		return bh_err_result(err);
	fd = vm_connect(sandbox->vm, port, ENVD__PORT__PORT, false, err);
	return fd < 0 ? guest_explain(sandbox, err) : fd;
}

void streams_abandon(struct process *process)
{
	struct sandbox *sandbox = process->container->sandbox;
	struct bh_err ignored;

	if (process->stdio.stdin_port && sandbox_check_running(sandbox, &ignored) == 0)
		agent_abandon(sandbox->agent, &process->stdio, &ignored);
}

/* Asks how much output is on its way, and fails if there is input that was not read. */
static int get_backlog(struct container *container, Agent__StdioBacklog **out, struct bh_err *err)
{
	if (agent_backlog(container->sandbox->agent, container->number, out, err) < 0)
		return bh_err_result(err);
	if ((*out)->unread_input)
		return bh_refuse(err, EBUSY,
				 "the container has input that it has not read, and that would be "
				 "lost: wait until it has, or use --leave-running");
	return 0;
}

int streams_flush(struct container *container, struct bh_err *err)
{
	bh_auto(process_releasep) struct process *init =
		process_find(container->sandbox, container->number);
	bh_auto(bh_message_freep) Agent__StdioBacklog *before = NULL;
	bh_auto(bh_message_freep) Agent__StdioBacklog *after = NULL;

	if (!init)
		return container_refuse_gone(err);
	if (get_backlog(container, &before, err) < 0 ||
	    (init->owner.listener->flush &&
	     init->owner.listener->flush(init->owner.context, before->output, err) < 0))
		return bh_err_result(err);
	return get_backlog(container, &after, err); /* input may have come during the wait */
}
