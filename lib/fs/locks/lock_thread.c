#include "fs/locks/lock_thread.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "fs/locks/owner.h"

#define RESEND_MS 1

struct fs_lock_thread {
	struct fs_core *core;
	int fd;
	struct fuse_lk_in in;
	pthread_t id;
	atomic_bool stopping, done;
};

static void on_signal(int number)
{
}

static void *run(void *argument)
{
	struct fs_lock_thread *thread = argument;
	int result = -EINTR;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, FS_LOCK_THREAD_SIGNAL);
	sigaction(FS_LOCK_THREAD_SIGNAL, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	while (result == -EINTR && !thread->stopping)
		result = fs_host_lock(thread->fd, &thread->in, true);
	thread->done = true;
	if (result == 0)
		fs_wake_background(thread->core);
	return NULL;
}

struct fs_lock_thread *fs_lock_thread_start(struct fs_core *core, int fd,
					    const struct fuse_lk_in *in)
{
	bh_auto(bh_freep) struct fs_lock_thread *thread = bh_new(struct fs_lock_thread);
	struct bh_err err;

	thread->core = core;
	thread->fd = fd;
	thread->in = *in;
	return bh_thread_start(&thread->id, run, thread, &err) < 0 ? NULL : bh_take(&thread);
}

bool fs_lock_thread_is_done(const struct fs_lock_thread *thread)
{
	return thread->done;
}

/* The signal is sent until the thread ends, since one that comes just before it blocks is lost. */
void fs_lock_thread_stop(struct fs_lock_thread *thread)
{
	const struct timespec pause = { .tv_nsec = RESEND_MS * BH_NS_PER_MS };

	thread->stopping = true;
	while (!thread->done) {
		pthread_kill(thread->id, FS_LOCK_THREAD_SIGNAL);
		nanosleep(&pause, NULL);
	}
	pthread_join(thread->id, NULL);
	free(thread);
}
