#include "agent/child.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

/* A job leaves a packed reply or a struct bh_err in its file, and its status says which. */
enum job_status {
	JOB_SUCCEEDED = 0,
	JOB_FAILED = 1,
	JOB_BROKEN = 2,
};

struct running_job {
	struct agent_child child;
	int result_fd;
	const ProtobufCMessageDescriptor *reply_type;
	job_done_fn *done;
	void *context;
};

struct bh_loop *agent_loop;

static struct agent_child *children;

void agent_child_watch(struct agent_child *child)
{
	DL_APPEND(children, child);
}

void agent_child_forget(struct agent_child *child)
{
	if (child->pid > 0)
		DL_DELETE(children, child);
	child->pid = 0;
}

static void reap(struct bh_watch *watch, uint32_t events)
{
	struct signalfd_siginfo ignored;
	struct agent_child *child;
	int status;
	pid_t pid;

	if (read(watch->fd, &ignored, sizeof(ignored)) < 0)
		return;
	while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
		DL_SEARCH_SCALAR(children, child, pid, pid);
		if (child && child->stopped && WIFSTOPPED(status))
			child->stopped(child);
		if (!child || WIFSTOPPED(status))
			continue;
		agent_child_forget(child);
		child->exited(child,
			      WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	}
}

int children_start(struct bh_err *err)
{
	static struct bh_watch watch = { .ready = reap };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	watch.fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (watch.fd < 0)
		return bh_fail(err, errno, "watch for SIGCHLD");
	return bh_loop_add(agent_loop, &watch, EPOLLIN, err);
}

static enum job_status run_job(const struct agent_job *job, int result_fd)
{
	bh_auto(bh_freep) uint8_t *packed = NULL;
	struct bh_err err = { 0 };
	void *reply = NULL;

	bh_close_others((int[]){ result_fd, job->keep_fd }, 2);
	if (job->run(job->argument, &reply, &err) < 0)
		return bh_write_all(result_fd, &err, sizeof(err)) < 0 ? JOB_BROKEN : JOB_FAILED;
	if (!reply)
		return JOB_SUCCEEDED;
	packed = bh_alloc(1, protobuf_c_message_get_packed_size(reply) + 1);
	if (bh_write_all(result_fd, packed, protobuf_c_message_pack(reply, packed)) < 0)
		return JOB_BROKEN;
	return JOB_SUCCEEDED;
}

static int collect(const struct running_job *job, int status, void **reply, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf result = { 0 };

	lseek(job->result_fd, 0, SEEK_SET);
	if (bh_read_fd(job->result_fd, TTRPC_BODY_MAX, &result, err) < 0)
		return bh_wrap(err, "read a helper's result");
	if (status == JOB_FAILED && result.size == sizeof(*err)) {
		memcpy(err, result.data, sizeof(*err));
		return bh_err_result(err);
	}
	if (status != JOB_SUCCEEDED)
		return bh_refuse(err, EIO, "a helper in the guest ended with status %d", status);
	if (job->reply_type)
		*reply = protobuf_c_message_unpack(job->reply_type, NULL, result.size, result.data);
	return 0;
}

static void job_exited(struct agent_child *child, int status)
{
	bh_auto(bh_freep) struct running_job *job =
		bh_container_of(child, struct running_job, child);
	bh_auto(bh_message_freep) void *reply = NULL;
	struct bh_err err;
	int result = collect(job, status, &reply, &err);

	close(job->result_fd);
	job->done(job->context, reply, result < 0 ? &err : NULL);
}

int job_start(const struct agent_job *job, job_done_fn *done, void *context, struct bh_err *err)
{
	bh_auto(bh_closep) int result_fd = memfd_create("result", MFD_CLOEXEC);
	pid_t pid = result_fd < 0 ? -1 : fork();
	struct running_job *running;

	if (pid < 0)
		return bh_fail(err, errno, "start a helper in the guest");
	if (pid == 0)
		_exit(run_job(job, result_fd));
	running = bh_new(struct running_job);
	*running = (struct running_job){
		.child = { .pid = pid, .exited = job_exited },
		.result_fd = bh_take_fd(&result_fd),
		.reply_type = job->reply_type,
		.done = done,
		.context = context,
	};
	agent_child_watch(&running->child);
	return 0;
}

static void answer(void *call, const void *reply, const struct bh_err *err)
{
	if (err)
		ttrpc_reply_error(call, err);
	else
		ttrpc_reply(call, reply);
}

int agent_job_answer(struct ttrpc_call *call, const struct agent_job *job, struct bh_err *err)
{
	return job_start(job, answer, call, err) < 0 ? bh_err_result(err) : TTRPC_LATER;
}
