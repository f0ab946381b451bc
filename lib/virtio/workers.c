#include "virtio/workers.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"

#define WORKERS_KEPT 2 /* one to serve, and one to wait meanwhile */
#define RETIRE_MS 5000
#define PATIENCE_MS 50 /* a helper is replaced after one to two times this */

/* Other events hold the index of a queue. */
#define QUIT_EVENT UINT32_MAX
#define TIMER_EVENT (UINT32_MAX - 1)

/* A request that a helper is serving. */
struct errand {
	struct virtio_helper helper;
	bool seen; /* by the timer */
	bool replaced;
	struct errand *prev, *next;
};

struct virtio_workers {
	struct virtio_workers_config config;
	int epoll_fd; /* edge-triggered, so a kick wakes one worker: the last to have slept */
	int quit_fd;
	int timer_fd; /* has a worker attend to the helpers */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool serving;
	unsigned count;
	unsigned busy;
	bool prepared;
	struct bh_err prepare_err;

	struct errand *errands;
	unsigned replaced; /* of those errands */
	bool timer_runs;
	const struct virtio_helper *hire; /* until a worker has started it, or has failed to */
	int hire_result;
	struct bh_err *hire_err;
};

const struct jail_syscall virtio_workers_syscalls[] = {
	JAIL_ALLOW(epoll_wait),
	JAIL_ALLOW(timerfd_settime),
	JAIL_END,
};

static void *work(void *context);

static bool take_request(struct virtio_workers *workers, unsigned index, struct iovec *iov,
			 struct virtqueue_chain *chain)
{
	bh_guard(&workers->lock);
	struct virtqueue *queue = workers->serving ? workers->config.device->queues[index] : NULL;
	struct bh_err err;

	if (!queue || !virtqueue_pop(queue, iov, VIRTQUEUE_SIZE_MAX, chain))
		return false;
	if (++workers->busy == workers->count && workers->count < workers->config.count_max &&
	    bh_thread_start(NULL, work, workers, &err) == 0)
		workers->count++;
	if (virtqueue_pending(queue))
		eventfd_write(virtqueue_kick_fd(queue), 1);
	return true;
}

/* Needs the lock, as does the next. */
static void give_back(struct virtio_workers *workers, unsigned index, uint16_t head, size_t written)
{
	struct virtqueue *queue = workers->config.device->queues[index];

	if (written != VIRTIO_WORKERS_PARKED) {
		virtqueue_push(queue, head, written);
		virtqueue_flush(queue);
	}
	if (!workers->serving)
		pthread_cond_broadcast(&workers->changed);
}

static void start_timer(struct virtio_workers *workers, int64_t ns)
{
	timerfd_settime(workers->timer_fd, 0, &(struct itimerspec){ .it_value.tv_nsec = ns }, NULL);
	workers->timer_runs = true;
}

/* It holds the lock, so that the guest's next request does not find this worker still busy. */
static void end_request(struct virtio_workers *workers, unsigned index, uint16_t head,
			size_t written)
{
	bh_guard(&workers->lock);

	workers->busy--;
	give_back(workers, index, head, written);
}

static void serve_queue(struct virtio_workers *workers, unsigned index)
{
	struct iovec iov[VIRTQUEUE_SIZE_MAX];
	struct virtqueue_chain chain;

	while (take_request(workers, index, iov, &chain)) {
		size_t written = workers->config.serve(workers->config.device, index, &chain);

		end_request(workers, index, chain.head, written);
	}
}

/*
 * While a request blocks, more are likely to. Leaving those to the workers also limits the threads.
 */
static bool begin_errand(struct virtio_workers *workers, unsigned index, struct errand *errand,
			 struct iovec *iov, struct virtqueue_chain *chain)
{
	bh_guard(&workers->lock);
	struct virtio_device *device = workers->config.device;
	struct virtqueue *queue = workers->serving ? device->queues[index] : NULL;
	bool quick;

	if (!queue || !virtqueue_pop(queue, iov, VIRTQUEUE_SIZE_MAX, chain))
		return false;
	quick = !workers->replaced && workers->config.is_quick(device, chain);
	if (!quick)
		virtqueue_unpop(queue, 1);
	if (virtqueue_pending(queue))
		eventfd_write(virtqueue_kick_fd(queue), 1);
	if (!quick)
		return false;
	DL_APPEND(workers->errands, errand);
	if (!workers->timer_runs)
		start_timer(workers, PATIENCE_MS * BH_NS_PER_MS);
	return true;
}

bool virtio_workers_help(struct virtio_workers *workers, unsigned index,
			 struct virtio_helper helper)
{
	struct iovec iov[VIRTQUEUE_SIZE_MAX];
	struct errand errand = { helper };
	struct virtqueue_chain chain;
	size_t written;

	if (!begin_errand(workers, index, &errand, iov, &chain))
		return true;
	written = workers->config.serve(workers->config.device, index, &chain);

	bh_guard(&workers->lock);
	DL_DELETE(workers->errands, &errand);
	workers->replaced -= errand.replaced;
	give_back(workers, index, chain.head, written);
	return !errand.replaced;
}

static int start_helper(const struct virtio_helper *helper, struct bh_err *err)
{
	return bh_thread_start(NULL, helper->run, helper->argument, err);
}

static void attend_to_helpers(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);
	struct bh_err ignored; /* the timer tries again */
	struct errand *errand;

	workers->timer_runs = false;
	if (workers->hire) {
		workers->hire_result = start_helper(bh_take(&workers->hire), workers->hire_err);
		pthread_cond_broadcast(&workers->changed);
	}
	DL_FOREACH(workers->errands, errand) {
		if (errand->seen && !errand->replaced &&
		    start_helper(&errand->helper, &ignored) == 0) {
			errand->replaced = true;
			workers->replaced++;
		}
		errand->seen = true;
		if (!errand->replaced)
			start_timer(workers, PATIENCE_MS * BH_NS_PER_MS);
	}
}

int virtio_workers_hire(struct virtio_workers *workers, struct virtio_helper helper,
			struct bh_err *err)
{
	bh_guard(&workers->lock);

	workers->hire = &helper;
	workers->hire_err = err;
	start_timer(workers, 1);
	while (workers->hire)
		pthread_cond_wait(&workers->changed, &workers->lock);
	return workers->hire_result;
}

static int idle_timeout_ms(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);

	return workers->count > WORKERS_KEPT ? RETIRE_MS : BH_FOREVER;
}

static bool retire(struct virtio_workers *workers, bool quitting)
{
	bh_guard(&workers->lock);

	if (!quitting && workers->count - workers->busy <= WORKERS_KEPT)
		return false;
	workers->count--;
	pthread_cond_broadcast(&workers->changed);
	return true;
}

static void *work(void *context)
{
	struct virtio_workers *workers = context;

	for (;;) {
		struct epoll_event event = { 0 };
		int count = epoll_wait(workers->epoll_fd, &event, 1, idle_timeout_ms(workers));

		if (count == 1 && event.data.u32 == TIMER_EVENT)
			attend_to_helpers(workers);
		else if (count == 1 && event.data.u32 != QUIT_EVENT)
			serve_queue(workers, event.data.u32);
		else if (count >= 0 && retire(workers, count == 1))
			return NULL;
	}
}

static bool prepare(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);
	const struct virtio_workers_config *config = &workers->config;

	if (config->prepare && config->prepare(config->device, &workers->prepare_err) < 0)
		workers->count--;
	else
		workers->prepared = true;
	pthread_cond_broadcast(&workers->changed);
	return workers->prepared;
}

static void *work_first(void *context)
{
	return prepare(context) ? work(context) : NULL;
}

static int add_timer(struct virtio_workers *workers)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = TIMER_EVENT };

	workers->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	return workers->timer_fd < 0
		       ? -1
		       : epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->timer_fd, &event);
}

static int start_first(struct virtio_workers *workers, struct bh_err *err)
{
	struct epoll_event quit = { .events = EPOLLIN, .data.u32 = QUIT_EVENT };

	workers->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	workers->quit_fd = eventfd(0, EFD_CLOEXEC);
	if (workers->epoll_fd < 0 || workers->quit_fd < 0 ||
	    epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->quit_fd, &quit) < 0 ||
	    (workers->config.is_quick && add_timer(workers) < 0))
		return bh_fail(err, errno, "prepare the workers of %s",
			       workers->config.device->ops->name);
	workers->count = 1;
	if (bh_thread_start(NULL, work_first, workers, err) == 0)
		return 0;
	workers->count = 0;
	return bh_err_result(err);
}

int virtio_workers_new(const struct virtio_workers_config *config, struct virtio_workers **out,
		       struct bh_err *err)
{
	struct virtio_workers *workers = bh_new(struct virtio_workers);

	workers->config = *config;
	workers->timer_fd = -1;
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->changed, NULL);
	if (start_first(workers, err) < 0) {
		virtio_workers_free(workers);
		return bh_err_result(err);
	}
	*out = workers;
	return 0;
}

static void dismiss(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);

	eventfd_write(workers->quit_fd, 1);
	while (workers->count > 0)
		pthread_cond_wait(&workers->changed, &workers->lock);
}

void virtio_workers_free(struct virtio_workers *workers)
{
	if (!workers)
		return;
	dismiss(workers);
	bh_closep(&workers->epoll_fd);
	bh_closep(&workers->quit_fd);
	bh_closep(&workers->timer_fd);
	free(workers);
}

int virtio_workers_await_first(struct virtio_workers *workers, struct bh_err *err)
{
	bh_guard(&workers->lock);

	while (!workers->prepared && workers->count > 0)
		pthread_cond_wait(&workers->changed, &workers->lock);
	if (workers->prepared)
		return 0;
	*err = workers->prepare_err;
	return bh_err_result(err);
}

static int watch(struct virtio_workers *workers, int operation, unsigned index)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = index };
	struct virtqueue *queue = workers->config.device->queues[index];

	return queue ? epoll_ctl(workers->epoll_fd, operation, virtqueue_kick_fd(queue), &event)
		     : 0;
}

/* Nobody reads a kick's counter, so one that was ever kicked is ready as soon as it is watched. */
int virtio_workers_start(struct virtio_workers *workers, struct bh_err *err)
{
	bh_guard(&workers->lock);

	for (unsigned i = 0; i < workers->config.device->ops->queue_count; i++) {
		if (watch(workers, EPOLL_CTL_ADD, i) < 0) {
			bh_err_set(err, errno, true, "watch queue %u", i);
			while (i-- > 0)
				watch(workers, EPOLL_CTL_DEL, i);
			return bh_err_result(err);
		}
	}
	workers->serving = true;
	return 0;
}

bool virtio_workers_stop(struct virtio_workers *workers, int timeout_ms)
{
	bh_guard(&workers->lock);
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);

	for (unsigned i = 0; workers->serving && i < workers->config.device->ops->queue_count; i++)
		watch(workers, EPOLL_CTL_DEL, i);
	workers->serving = false;
	while (workers->busy > 0 || workers->errands)
		if (!bh_cond_wait(&workers->changed, &workers->lock, deadline_ms))
			return false;
	return true;
}

bool virtio_workers_hold_if_idle(struct virtio_workers *workers)
{
	pthread_mutex_lock(&workers->lock);
	if (workers->busy == 0 && !workers->errands)
		return true;
	pthread_mutex_unlock(&workers->lock);
	return false;
}

void virtio_workers_release(struct virtio_workers *workers)
{
	pthread_mutex_unlock(&workers->lock);
}

bool virtio_workers_are_serving(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);

	return workers->serving;
}
