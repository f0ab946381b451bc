#include "network/worker.h"

#include <sched.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/alloc.h"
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
	pthread_mutex_t turn; /* held by the one caller */
	struct call *_Atomic call;
	struct bh_watch called;
	sem_t done;
};

static void on_called(struct bh_watch *watch, uint32_t events)
{
	struct net_worker *worker = bh_container_of(watch, struct net_worker, called);
	struct call *call = worker->call;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	call->result = call->run(call->argument, call->err);
	sem_post(&worker->done);
}

int net_worker_call(struct net_worker *worker, int (*run)(void *argument, struct bh_err *err),
		    void *argument, struct bh_err *err)
{
	struct call call = { .run = run, .argument = argument, .err = err };
	bh_guard(&worker->turn);

	worker->call = &call;
	eventfd_write(worker->called.fd, 1);
	while (sem_wait(&worker->done) < 0)
		continue;
	worker->call = NULL;
	return call.result;
}

bool net_namespace_is(int namespace_fd, const char *path)
{
	struct stat given, named;

	return fstat(namespace_fd, &given) == 0 && stat(path, &named) == 0 &&
	       given.st_dev == named.st_dev && given.st_ino == named.st_ino;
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
	int namespace_fd = *(int *)argument;

	/* Without root, one may stay in the host's namespace but not enter it. */
	if (!net_namespace_is(namespace_fd, "/proc/thread-self/ns/net") &&
	    setns(namespace_fd, CLONE_NEWNET) < 0)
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

	pthread_mutex_init(&worker->turn, NULL);
	sem_init(&worker->done, 0, 0);
	worker->called = (struct bh_watch){ .fd = eventfd(0, EFD_CLOEXEC), .ready = on_called };
	if (worker->called.fd < 0)
		return bh_fail(err, errno, "create an eventfd");
	if (bh_loop_new(&worker->loop, err) < 0 ||
	    bh_loop_add(worker->loop, &worker->called, EPOLLIN, err) < 0 ||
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
	bh_closep(&worker->called.fd);
	bh_loop_free(worker->loop);
	sem_destroy(&worker->done);
	free(worker);
}
