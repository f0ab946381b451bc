#include "fs/sleeper.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "fs/keeper.h"
#include "fs/owner.h"

#define RESEND_MS 1

struct fs_sleeper {
	struct fs_server *server;
	int fd;
	struct fuse_lk_in in;
	pthread_t thread;
	atomic_bool stopping, done;
};

static void on_signal(int number)
{
}

static void *run(void *argument)
{
	struct fs_sleeper *sleeper = argument;
	int result = -EINTR;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, FS_SLEEPER_SIGNAL);
	sigaction(FS_SLEEPER_SIGNAL, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	while (result == -EINTR && !sleeper->stopping)
		result = fs_host_lock(sleeper->fd, &sleeper->in, true);
	sleeper->done = true;
	if (result == 0)
		fs_keeper_wake(sleeper->server);
	return NULL;
}

struct fs_sleeper *fs_sleeper_start(struct fs_server *server, int fd, const struct fuse_lk_in *in)
{
	bh_auto(bh_freep) struct fs_sleeper *sleeper = bh_new(struct fs_sleeper);
	struct bh_err err;

	sleeper->server = server;
	sleeper->fd = fd;
	sleeper->in = *in;
	return bh_thread_start(&sleeper->thread, run, sleeper, &err) < 0 ? NULL : bh_take(&sleeper);
}

bool fs_sleeper_is_done(const struct fs_sleeper *sleeper)
{
	return sleeper->done;
}

/* A signal that arrives just before the thread blocks is lost, so it is sent until one works. */
void fs_sleeper_stop(struct fs_sleeper *sleeper)
{
	const struct timespec pause = { .tv_nsec = RESEND_MS * BH_NS_PER_MS };

	sleeper->stopping = true;
	while (!sleeper->done) {
		pthread_kill(sleeper->thread, FS_SLEEPER_SIGNAL);
		nanosleep(&pause, NULL);
	}
	pthread_join(sleeper->thread, NULL);
	free(sleeper);
}
