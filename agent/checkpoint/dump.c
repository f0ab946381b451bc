#include "agent/checkpoint/dump.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <utlist.h>

#include "agent/checkpoint/criu.h"
#include "agent/checkpoint/external.h"
#include "agent/checkpoint/locks.h"
#include "agent/checkpoint/x86/cpu.h"
#include "agent/child.h"
#include "agent/container/container.h"
#include "agent/container/group.h"
#include "agent/mounts/submounts.h"
#include "agent/net/claims.h"
#include "agent/share/writeback.h"
#include "agent/stream.h"
#include "base/alloc.h"
#include "base/file.h"

struct dump {
	uint32_t container;
	struct ttrpc_call *call; /* Dump, and then EndDump */
	struct bh_watch control; /* a byte from the job once the image is whole, and one back */
	struct dump *prev, *next;
};

struct dump_job {
	const Agent__DumpRequest *request;
	const struct agent_container *container;
	int control_fd;
};

static struct dump *dumps;

static int await_host_commit(const struct criu_run *run, const Criu__Notice *notice, int *fd,
			     struct bh_err *err)
{
	const struct dump_job *job = run->context;
	bh_auto(bh_closep) int group_fd = -1;
	bool stored = false;

	if (!bh_streq(notice->stage, "post-dump"))
		return 0;
	group_fd = open(run->options->freeze_cgroup, O_PATH | O_CLOEXEC);
	if (group_fd < 0)
		return bh_fail(err, errno, "open the container's cgroup");
	if (locks_save(group_fd, run->options->images_dir_fd, run->options->file_locks, err) < 0 ||
	    claims_remove_from_image(run->options->images_dir_fd, err) < 0)
		return bh_err_result(err);
	writeback_flush(); /* the image leaves the pages of shared mappings to their files */
	criu_save_probes(run->options->images_dir_fd);
	bh_send(job->control_fd, "", 1, NULL, 0);
	bh_read_some(job->control_fd, &stored, sizeof(stored));
	return stored ? 0 : bh_refuse(err, ECANCELED, "the host did not store the image");
}

/* Appends the name by which criu knows a pipe that leads out of the container. */
static void name_pipe(uint64_t inode, void *text)
{
	bh_buf_printf(text, "pipe:[%" PRIu64 "]\n", inode);
}

/* Lists the first process's pipes, and after an empty line those of execs' background jobs. */
static int record_stdio(const struct process *init, int images_fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	for (size_t i = 0; i < bh_countof(init->pipe_inodes) && init->pipe_inodes[i]; i++)
		name_pipe(init->pipe_inodes[i], &text);
	bh_buf_printf(&text, "\n");
	streams_for_each_disowned(init->number, name_pipe, &text);
	return bh_replace_file(images_fd, CRIU_STDIO_FILE, text.data, text.size, 0600, err);
}

static int record_cpu(int images_fd, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf flags = { 0 };

	cpu_read_flags(&flags);
	return bh_replace_file(images_fd, CRIU_CPU_FILE, flags.data, flags.size, 0600, err);
}

static int run_dump(const void *argument, void **reply, struct bh_err *err)
{
	const struct dump_job *job = argument;
	const Agent__DumpRequest *request = job->request;
	struct criu_run run = { request->container, .cancel_fd = job->control_fd,
				.notified = await_host_commit, .context = (void *)job };

	if (criu_prepare(&run, request->image, err) < 0 ||
	    submounts_locate(job->container->request, err) < 0 ||
	    external_name_all(&run, job->container, err) < 0 ||
	    record_cpu(run.options->images_dir_fd, err) < 0 ||
	    record_stdio(job->container->init, run.options->images_dir_fd, err) < 0)
		return bh_err_result(err);
	CRIU_SET(run.options, pid, job->container->init->child.pid);
	CRIU_SET(run.options, leave_running, request->leave_running);
	CRIU_SET(run.options, track_mem, request->pre_dump || request->parent_id);
	run.options->parent_img = request->parent_id ? "parent" : NULL;
	run.options->freeze_cgroup = bh_format(GROUP_PARENT "/%u", request->container);
	return criu_perform(&run, request->pre_dump ? CRIU__TYPE__PRE_DUMP : CRIU__TYPE__DUMP, err);
}

static void job_done(void *context, const void *reply, const struct bh_err *err)
{
	struct dump *dump = context;

	container_answer(&dump->call, err);
	bh_loop_close(agent_loop, &dump->control);
	DL_DELETE(dumps, dump);
	free(dump);
}

static void control_ready(struct bh_watch *watch, uint32_t events)
{
	struct dump *dump = bh_container_of(watch, struct dump, control);
	char byte;

	bh_loop_remove(agent_loop, watch);
	if (read(watch->fd, &byte, 1) == 1)
		container_answer(&dump->call, NULL);
}

static struct dump *find_dump(uint32_t container)
{
	struct dump *dump;

	DL_SEARCH_SCALAR(dumps, dump, container, container);
	return dump;
}

static int check_dumpable(const struct agent_container *container,
			  const Agent__DumpRequest *request, struct bh_err *err)
{
	if (find_dump(container->number))
		return bh_refuse(err, EBUSY, "the container is already being checkpointed");
	if (container->process_count > 1)
		return bh_refuse(
			err, EBUSY,
			"an exec is running in the container, and would be lost: wait for it to end");
	/* The kernel tracks the pages that have changed since the last such dump, and no other. */
	if (request->parent_id && request->parent_id != container->tracked_image_id)
		return bh_refuse(err, EINVAL, "the parent is not this container's latest pre-dump");
	return 0;
}

static int start_job(struct dump *dump, struct dump_job *job, struct bh_err *err)
{
	bh_auto(bh_closep) int far_end = -1;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket pair");
	dump->control = (struct bh_watch){ .fd = pair[0], .ready = control_ready };
	job->control_fd = far_end = pair[1];
	if (bh_loop_add(agent_loop, &dump->control, EPOLLIN, err) < 0 ||
	    job_start(&(struct agent_job){ run_dump, job, .keep_fd = far_end }, job_done, dump,
		      err) < 0) {
		bh_loop_close(agent_loop, &dump->control);
		return bh_err_result(err);
	}
	return 0;
}

int dump_begin(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__DumpRequest *request = message;
	struct agent_container *container = container_find_running(request->container, err);
	bh_auto(bh_freep) struct dump *dump = bh_new(struct dump);

	if (!container || check_dumpable(container, request, err) < 0 ||
	    start_job(dump, &(struct dump_job){ request, container }, err) < 0)
		return bh_err_result(err);
	if (request->pre_dump || request->parent_id)
		container->tracked_image_id = request->id;
	dump->container = container->number;
	dump->call = call;
	DL_APPEND(dumps, dump);
	dump = NULL;
	return TTRPC_LATER;
}

int dump_end(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__EndDumpRequest *request = message;
	struct dump *dump = find_dump(request->container);
	bool stored = request->stored;

	if (!dump || dump->call)
		return bh_refuse(err, EBUSY, "criu is not waiting for the image to be stored");
	bh_send(dump->control.fd, &stored, sizeof(stored), NULL, MSG_DONTWAIT);
	dump->call = call;
	return TTRPC_LATER;
}

int dump_cancel(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct dump *dump = find_dump(request->container);

	if (dump)
		shutdown(dump->control.fd, SHUT_WR);
	return 0;
}

int dump_take_log(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	Agent__CriuLog log = AGENT__CRIU_LOG__INIT;

	criu_take_log(request->container, &text);
	log.text = (char *)bh_buf_text(&text);
	return ttrpc_reply(call, &log);
}
