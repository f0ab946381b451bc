#include "virtio/workers.h"

#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"

#define WORKERS_KEPT 2 /* one to serve, and one to wait meanwhile */
#define RETIRE_MS 5000
#define QUIT_EVENT UINT32_MAX /* other events hold the index of a queue */

struct virtio_workers {
	struct virtio_workers_config config;
	int epoll_fd; /* edge-triggered, so a kick wakes one worker: the last to have slept */
	int quit_fd;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool serving;
	unsigned count;
	unsigned busy;
	bool prepared;
	struct bh_err prepare_err;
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

/* It holds the lock, so that the guest's next request does not find this worker still busy. */
static void end_request(struct virtio_workers *workers, unsigned index, uint16_t head,
			size_t written)
{
	bh_guard(&workers->lock);
	struct virtqueue *queue = workers->config.device->queues[index];

	if (written != VIRTIO_WORKERS_PARKED) {
		virtqueue_push(queue, head, written);
		virtqueue_flush(queue);
	}
	if (--workers->busy == 0 && !workers->serving)
		pthread_cond_broadcast(&workers->changed);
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

		if (count == 1 && event.data.u32 != QUIT_EVENT)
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

static int start_first(struct virtio_workers *workers, struct bh_err *err)
{
	struct epoll_event quit = { .events = EPOLLIN, .data.u32 = QUIT_EVENT };

	workers->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	workers->quit_fd = eventfd(0, EFD_CLOEXEC);
	if (workers->epoll_fd < 0 || workers->quit_fd < 0 ||
	    epoll_ctl(workers->epoll_fd, EPOLL_CTL_ADD, workers->quit_fd, &quit) < 0)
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
	while (workers->busy > 0 && bh_cond_wait(&workers->changed, &workers->lock, deadline_ms))
		continue;
	return workers->busy == 0;
}

bool virtio_workers_are_serving(struct virtio_workers *workers)
{
	bh_guard(&workers->lock);

	return workers->serving;
}
