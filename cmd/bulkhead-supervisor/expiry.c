#include "expiry.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "saving.h"

#define LOCK_RETRY_MS 1000

/* Returns whether this has made the timer. */
static int set_timer(struct supervisor *supervisor, int64_t at_ns, struct bh_err *err)
{
	const struct itimerspec when = { .it_value = { at_ns / BH_NS_PER_S, at_ns % BH_NS_PER_S } };
	bh_guard(&supervisor->lock);
	bool is_first = !supervisor->has_expiry;
	int fd = is_first ? timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK)
			  : supervisor->expiry_fd;

	if (fd < 0 || timerfd_settime(fd, TFD_TIMER_ABSTIME, &when, NULL) < 0)
		return bh_fail(err, errno, "set the sandbox's timer");
	supervisor->has_expiry = true;
	supervisor->expiry_fd = fd;
	return is_first;
}

/*
 * Returns the folder with its lock once the time has come, or -1 if the sandbox ends first. Whoever
 * has the lock may be waiting for our exit, or be about to move the time.
 */
static int await_expiry(const struct supervisor *supervisor, const char *folder)
{
	struct pollfd watched[] = { { supervisor->closing_fd, POLLIN },
				    { supervisor->expiry_fd, POLLIN } };
	uint64_t count;

	while (TEMP_FAILURE_RETRY(poll(watched, 2, BH_FOREVER)) > 0 && !watched[0].revents) {
		bh_auto(bh_closep) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
			poll(watched, 1, LOCK_RETRY_MS);
		else if (read(supervisor->expiry_fd, &count, sizeof(count)) > 0)
			return bh_take_fd(&fd);
	}
	return -1;
}

/* The thread of the first call stays. */
int expiry_handle(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct supervisor *supervisor = ttrpc_context(call);
	const Sandbox__V1__Expiry *request = message;
	bh_auto(bh_closep) int fd = -1;
	int result = (request->detach ? supervisor_untether(supervisor, err) : 0)
			     ?: set_timer(supervisor, bh_max(request->at_ns, 1), err);

	if (result <= 0)
		return result;
	ttrpc_reply(call, NULL);
	fd = await_expiry(supervisor, request->folder);
	if (fd < 0)
		return TTRPC_LATER;
	if (request->pause && saving_pause(supervisor->sandbox, fd, request->folder, err) < 0)
		bh_warn("pause at the timeout: %s", err->text);
	sandbox_stop(supervisor->sandbox);
	supervisor_close(supervisor);
	return TTRPC_LATER;
}
