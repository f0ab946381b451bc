#include "base/loop_call.h"

#include <fcntl.h>
#include <semaphore.h>

#include "base/fd.h"

struct call {
	void (*function)(void *argument);
	void *argument;
	sem_t *done;
};

static void run_waiting_call(struct bh_watch *watch, uint32_t events)
{
	struct call call;

	if (read(watch->fd, &call, sizeof(call)) != sizeof(call))
		return;
	call.function(call.argument);
	sem_post(call.done);
}

int loop_calls_init(struct loop_calls *calls, struct bh_loop *loop, struct bh_err *err)
{
	int fds[2];

	if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
		return bh_fail(err, errno, "make a pipe");
	*calls = (struct loop_calls){ { .fd = fds[0], .ready = run_waiting_call }, fds[1] };
	return bh_loop_add(loop, &calls->watch, EPOLLIN, err);
}

void loop_calls_close(struct loop_calls *calls, struct bh_loop *loop)
{
	bh_loop_close(loop, &calls->watch);
	bh_closep(&calls->write_fd);
}

void loop_call(struct loop_calls *calls, void (*function)(void *argument), void *argument)
{
	sem_t done;
	struct call call = { function, argument, &done };

	sem_init(&done, 0, 0);
	if (bh_write_all(calls->write_fd, &call, sizeof(call)) < 0)
		abort();
	TEMP_FAILURE_RETRY(sem_wait(&done));
	sem_destroy(&done);
}

void loop_calls_serve_one(struct loop_calls *calls)
{
	bh_wait_fd(calls->watch.fd, EPOLLIN, -1);
	run_waiting_call(&calls->watch, EPOLLIN);
}
