#include "virtio/fs.h"

#include <linux/virtio_fs.h>
#include <linux/virtio_ids.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"

#define WORKERS_KEPT 2 /* one to serve, and one to wait meanwhile */
#define RETIRE_MS 5000
#define TURN_NS 100000	      /* the least that the kernel grants */
#define QUIT_EVENT UINT32_MAX /* other events hold the index of a queue */

struct virtio_fs {
	struct virtio_device device;
	struct fs_server *server;
	const struct jail_syscall *syscalls;
	int epoll_fd; /* edge-triggered, so a kick wakes one worker: the last to have slept */
	int quit_fd;
	virtio_fs_reply_fn *show_reply;
	void *show_context;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool serving;
	unsigned workers;
	unsigned busy;
	bool confined;
	struct bh_err confine_err;
};

static const struct jail_syscall worker_syscalls[] = { JAIL_ALLOW(epoll_wait), JAIL_END };

static struct virtio_fs *fs_of(struct virtio_device *device)
{
	return bh_container_of(device, struct virtio_fs, device);
}

static void give_back(struct virtio_fs *fs, uint64_t token, size_t reply_size)
{
	struct virtqueue *queue = fs->device.queues[token >> 16];

	virtqueue_push(queue, (uint16_t)token, reply_size);
	virtqueue_flush(queue);
}

static void finish_parked(void *context, uint64_t token, size_t reply_size)
{
	give_back(context, token, reply_size);
}

static void *work(void *context);

static bool take_request(struct virtio_fs *fs, unsigned index, struct iovec *iov,
			 struct virtqueue_chain *chain)
{
	bh_guard(&fs->lock);
	struct virtqueue *queue = fs->serving ? fs->device.queues[index] : NULL;
	struct bh_err err;

	if (!queue || !virtqueue_pop(queue, iov, VIRTQUEUE_SIZE_MAX, chain))
		return false;
	if (++fs->busy == fs->workers && fs->workers < VIRTIO_FS_WORKERS_MAX &&
	    bh_thread_start(NULL, work, fs, &err) == 0)
		fs->workers++;
	if (virtqueue_pending(queue))
		eventfd_write(virtqueue_kick_fd(queue), 1);
	return true;
}

/* Under the lock, so that the guest's next request does not find this worker still busy. */
static void end_request(struct virtio_fs *fs, uint64_t token, size_t reply_size)
{
	bh_guard(&fs->lock);

	if (reply_size != FS_PARKED)
		give_back(fs, token, reply_size);
	if (--fs->busy == 0 && !fs->serving)
		pthread_cond_broadcast(&fs->changed);
}

static void serve_queue(struct virtio_fs *fs, unsigned index)
{
	struct iovec iov[VIRTQUEUE_SIZE_MAX];
	struct virtqueue_chain chain;

	while (take_request(fs, index, iov, &chain)) {
		struct fs_buffers buffers = {
			.in = chain.readable.iov,
			.in_count = chain.readable.count,
			.out = chain.writable.iov,
			.out_count = chain.writable.count,
			.token = index << 16 | chain.head,
		};
		size_t reply_size = fs_server_handle(fs->server, &buffers);

		if (fs->show_reply && reply_size != FS_PARKED)
			fs->show_reply(fs->show_context, &buffers, reply_size);
		end_request(fs, buffers.token, reply_size);
	}
}

static int patience_ms(struct virtio_fs *fs)
{
	bh_guard(&fs->lock);

	return fs->workers > WORKERS_KEPT ? RETIRE_MS : BH_FOREVER;
}

static bool retire(struct virtio_fs *fs, bool quitting)
{
	bh_guard(&fs->lock);

	if (!quitting && fs->workers - fs->busy <= WORKERS_KEPT)
		return false;
	fs->workers--;
	pthread_cond_broadcast(&fs->changed);
	return true;
}

static void *work(void *context)
{
	struct virtio_fs *fs = context;

	for (;;) {
		struct epoll_event event = { 0 };
		int count = epoll_wait(fs->epoll_fd, &event, 1, patience_ms(fs));

		if (count == 1 && event.data.u32 != QUIT_EVENT)
			serve_queue(fs, event.data.u32);
		else if (count >= 0 && retire(fs, count == 1))
			return NULL;
	}
}

static bool confine(struct virtio_fs *fs)
{
	bh_guard(&fs->lock);

	if (fs->syscalls && jail_allow_only(JAIL_LISTS(fs->syscalls, jail_thread_syscalls,
						       worker_syscalls, fs_server_syscalls),
					    &fs->confine_err) < 0)
		fs->workers--;
	else
		fs->confined = true;
	pthread_cond_broadcast(&fs->changed);
	return fs->confined;
}

/*
 * From Linux 6.12 on, a thread that asks for short turns gets the CPU as soon as it wakes, though
 * no more of it. Where it shares one with a vCPU, the reply is then there before the guest has gone
 * idle. Older kernels ignore the wish, and new threads inherit it.
 */
static void ask_for_short_turns(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attr; /* struct sched_attr, whose header clashes with the C library's */

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) < 0 || attr.policy != SCHED_OTHER)
		return;
	attr.runtime_ns = TURN_NS;
	(void)syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *work_first(void *context)
{
	ask_for_short_turns();
	return confine(context) ? work(context) : NULL;
}

int virtio_fs_await_worker(struct virtio_device *device, struct bh_err *err)
{
	struct virtio_fs *fs = fs_of(device);
	bh_guard(&fs->lock);

	while (!fs->confined && fs->workers > 0)
		pthread_cond_wait(&fs->changed, &fs->lock);
	if (fs->confined)
		return 0;
	*err = fs->confine_err;
	return bh_wrap(err, "confine the file server");
}

struct fs_server *virtio_fs_server(struct virtio_device *device)
{
	return fs_of(device)->server;
}

void virtio_fs_watch_replies(struct virtio_device *device, virtio_fs_reply_fn *show, void *context)
{
	fs_of(device)->show_reply = show;
	fs_of(device)->show_context = context;
}

bool virtio_fs_is_serving(struct virtio_device *device)
{
	bh_guard(&fs_of(device)->lock);

	return fs_of(device)->serving;
}

static void fs_read_config(struct virtio_device *device, void *out)
{
	struct virtio_fs_config config = { VIRTIO_FS_TAG, htole32(VIRTIO_FS_QUEUES - 1) };

	memcpy(out, &config, sizeof(config));
}

static int watch(struct virtio_fs *fs, int operation, unsigned index)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = index };
	struct virtqueue *queue = fs->device.queues[index];

	return queue ? epoll_ctl(fs->epoll_fd, operation, virtqueue_kick_fd(queue), &event) : 0;
}

static void stop_serving(struct virtio_fs *fs)
{
	bh_guard(&fs->lock);

	fs->serving = false;
	while (fs->busy > 0)
		pthread_cond_wait(&fs->changed, &fs->lock);
}

static void fs_reset(struct virtio_device *device)
{
	struct virtio_fs *fs = fs_of(device);

	for (unsigned i = 0; i < VIRTIO_FS_QUEUES; i++)
		watch(fs, EPOLL_CTL_DEL, i);
	stop_serving(fs);
	fs_server_reset(fs->server);
}

static int fs_activate(struct virtio_device *device, struct bh_err *err)
{
	struct virtio_fs *fs = fs_of(device);
	bh_guard(&fs->lock);

	for (unsigned i = 0; i < VIRTIO_FS_QUEUES; i++) {
		if (watch(fs, EPOLL_CTL_ADD, i) < 0) {
			bh_err_set(err, errno, true, "watch queue %u", i);
			while (i-- > 0)
				watch(fs, EPOLL_CTL_DEL, i);
			return bh_err_result(err);
		}
	}
	fs->serving = true;
	return 0;
}

static void dismiss_workers(struct virtio_fs *fs)
{
	bh_guard(&fs->lock);

	eventfd_write(fs->quit_fd, 1);
	while (fs->workers > 0)
		pthread_cond_wait(&fs->changed, &fs->lock);
}

static void fs_destroy(struct virtio_device *device)
{
	struct virtio_fs *fs = fs_of(device);

	dismiss_workers(fs);
	fs_server_free(fs->server);
	bh_closep(&fs->epoll_fd);
	bh_closep(&fs->quit_fd);
	free(fs);
}

static const struct virtio_device_ops fs_ops = {
	.name = "fs",
	.id = VIRTIO_ID_FS,
	.queue_count = VIRTIO_FS_QUEUES,
	.queue_size_max = VIRTQUEUE_SIZE_MAX,
	.config_size = sizeof(struct virtio_fs_config),
	.read_config = fs_read_config,
	.activate = fs_activate,
	.reset = fs_reset,
	.destroy = fs_destroy,
};

static int start_first_worker(struct virtio_fs *fs, struct bh_err *err)
{
	struct epoll_event quit = { .events = EPOLLIN, .data.u32 = QUIT_EVENT };

	fs->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	fs->quit_fd = eventfd(0, EFD_CLOEXEC);
	if (fs->epoll_fd < 0 || fs->quit_fd < 0 ||
	    epoll_ctl(fs->epoll_fd, EPOLL_CTL_ADD, fs->quit_fd, &quit) < 0)
		return bh_fail(err, errno, "prepare the file server's workers");
	fs->workers = 1;
	if (bh_thread_start(NULL, work_first, fs, err) == 0)
		return 0;
	fs->workers = 0;
	return bh_err_result(err);
}

int virtio_fs_new(struct bh_loop *loop, struct fs_config config,
		  const struct jail_syscall *syscalls, struct virtio_device **out,
		  struct bh_err *err)
{
	struct virtio_fs *fs = bh_new(struct virtio_fs);

	fs->device = (struct virtio_device){ .ops = &fs_ops, .loop = loop };
	fs->syscalls = syscalls;
	fs->epoll_fd = fs->quit_fd = -1;
	pthread_mutex_init(&fs->lock, NULL);
	pthread_cond_init(&fs->changed, NULL);
	config.finish = finish_parked;
	config.context = fs;
	if (fs_server_new(&config, &fs->server, err) < 0 || start_first_worker(fs, err) < 0) {
		fs_destroy(&fs->device);
		return bh_err_result(err);
	}
	*out = &fs->device;
	return 0;
}
