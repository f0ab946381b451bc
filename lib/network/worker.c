#include "network/worker.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/loop_call.h"
#include "base/namespace.h"
#include "base/thread.h"

struct call {
	int (*run)(void *argument, struct bh_err *err);
	void *argument;
	struct bh_err *err;
	int result;
};

struct net_worker {
	struct bh_loop *loop;
	pthread_t thread;
	bool running;
	struct loop_calls calls;
};

static void run_call(void *argument)
{
	struct call *call = argument;

	call->result = call->run(call->argument, call->err);
}

int net_worker_call(struct net_worker *worker, int (*run)(void *argument, struct bh_err *err),
		    void *argument, struct bh_err *err)
{
	struct call call = { .run = run, .argument = argument, .err = err };

	loop_call(&worker->calls, run_call, &call);
	return call.result;
}

/* An abstract socket's name belongs to its network namespace, and goes when its owner dies. */
static const struct sockaddr_un claim_name = { AF_UNIX, "\0bulkhead/network" };

int net_namespace_claim(void)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, &claim_name, sizeof(claim_name)) < 0 || shutdown(fd, SHUT_RD) < 0)
		return -errno;
	return bh_take_fd(&fd);
}

bool net_namespace_is_claimed(void)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd >= 0 && connect(fd, &claim_name, sizeof(claim_name)) == 0;
}

static int enter(void *argument, struct bh_err *err)
{
	if (namespace_enter(*(int *)argument, CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "enter the network namespace");
	return 0;
}

static void *run_loop(void *loop)
{
	bh_loop_run(loop);
	return NULL;
}

int net_worker_new(int namespace_fd, struct net_worker **out, struct bh_err *err)
{
	bh_auto(net_worker_freep) struct net_worker *worker = bh_new(struct net_worker);

	worker->calls = (struct loop_calls){ .watch.fd = -1, .write_fd = -1 };
	if (bh_loop_new(&worker->loop, err) < 0 ||
	    loop_calls_init(&worker->calls, worker->loop, err) < 0 ||
	    bh_thread_start(&worker->thread, run_loop, worker->loop, err) < 0)
		return bh_err_result(err);
	worker->running = true;
	if (net_worker_call(worker, enter, &namespace_fd, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&worker);
	return 0;
}

struct bh_loop *net_worker_loop(struct net_worker *worker)
{
	return worker->loop;
}

static int quit(void *loop, struct bh_err *err)
{
	bh_loop_quit(loop);
	return 0;
}

void net_worker_free(struct net_worker *worker)
{
	if (!worker)
		return;
	if (worker->running) {
		net_worker_call(worker, quit, worker->loop, NULL);
		pthread_join(worker->thread, NULL);
	}
	loop_calls_close(&worker->calls, worker->loop);
	bh_loop_free(worker->loop);
	free(worker);
}
