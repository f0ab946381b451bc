#include "virtio/fs.h"

#include <linux/virtio_fs.h>
#include <linux/virtio_ids.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/clock.h"

#define TIME_SLICE_NS 100000 /* the least that the kernel grants */

struct virtio_fs {
	struct virtio_device device;
	struct fs_server *server;
	struct virtio_workers *workers;
	struct virtio_fs_threads threads;
	virtio_fs_reply_fn *show_reply;
	void *show_context;
};

static struct virtio_fs *fs_of(struct virtio_device *device)
{
	return bh_container_of(device, struct virtio_fs, device);
}

static void finish_parked(void *context, uint64_t token, size_t reply_size)
{
	struct virtio_fs *fs = context;
	struct virtqueue *queue = fs->device.queues[token >> 16];

	virtqueue_push(queue, (uint16_t)token, reply_size);
	virtqueue_flush(queue);
}

static bool is_quick(struct virtio_device *device, const struct virtqueue_chain *chain)
{
	const struct fs_buffers buffers = { chain->readable.iov, chain->readable.count,
					    chain->writable.iov, chain->writable.count };

	return fs_server_is_quick(fs_of(device)->server, &buffers);
}

static size_t serve(struct virtio_device *device, unsigned index, struct virtqueue_chain *chain)
{
	struct virtio_fs *fs = fs_of(device);
	struct fs_buffers buffers = {
		.in = chain->readable.iov,
		.in_count = chain->readable.count,
		.out = chain->writable.iov,
		.out_count = chain->writable.count,
		.token = index << 16 | chain->head,
	};
	size_t reply_size = fs_server_handle(fs->server, &buffers);

	if (reply_size == FS_PARKED)
		return VIRTIO_WORKERS_PARKED;
	if (fs->show_reply)
		fs->show_reply(fs->show_context, &buffers, reply_size);
	return reply_size;
}

/*
 * Asks the scheduler for short time slices. From Linux 6.12 on, the thread then gets the CPU as
 * soon as it wakes, though no more of it. Where it shares one with a vCPU, the reply is there
 * before the guest has gone idle. Older kernels ignore the request, and new threads inherit it.
 */
static void ask_for_short_slices(void)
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
	attr.runtime_ns = TIME_SLICE_NS;
	(void)syscall(SYS_sched_setattr, 0, &attr, 0);
}

static int prepare_worker(struct virtio_device *device, struct bh_err *err)
{
	const struct virtio_fs_threads *threads = &fs_of(device)->threads;

	if (!threads->run_vcpus)
		ask_for_short_slices();
	if (threads->syscalls &&
	    jail_allow_only(JAIL_LISTS(threads->syscalls, jail_basic_syscalls, jail_thread_syscalls,
				       virtio_workers_syscalls, fs_server_syscalls),
			    err) < 0)
		return bh_wrap(err, "confine the file server");
	return 0;
}

struct virtio_workers *virtio_fs_workers(struct virtio_device *device)
{
	return fs_of(device)->workers;
}

struct fs_server *virtio_fs_server(struct virtio_device *device)
{
	return fs_of(device)->server;
}

void virtio_fs_run_if_idle(struct virtio_device *device, void (*run)(void *), void *argument)
{
	struct virtio_fs *fs = fs_of(device);

	if (virtio_workers_hold_if_idle(fs->workers)) {
		fs_server_run_locked(fs->server, run, argument);
		virtio_workers_release(fs->workers);
	}
}

void virtio_fs_watch_replies(struct virtio_device *device, virtio_fs_reply_fn *show, void *context)
{
	fs_of(device)->show_reply = show;
	fs_of(device)->show_context = context;
}

bool virtio_fs_is_serving(struct virtio_device *device)
{
	return virtio_workers_are_serving(fs_of(device)->workers);
}

static void fs_read_config(struct virtio_device *device, void *out)
{
	struct virtio_fs_config config = { VIRTIO_FS_TAG, htole32(VIRTIO_FS_QUEUES - 1) };

	memcpy(out, &config, sizeof(config));
}

static void fs_reset(struct virtio_device *device)
{
	virtio_workers_stop(fs_of(device)->workers, BH_FOREVER);
	fs_server_reset(fs_of(device)->server);
}

static int fs_activate(struct virtio_device *device, struct bh_err *err)
{
	return virtio_workers_start(fs_of(device)->workers, err);
}

static void fs_destroy(struct virtio_device *device)
{
	struct virtio_fs *fs = fs_of(device);

	virtio_workers_free(fs->workers);
	fs_server_free(fs->server);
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

int virtio_fs_new(struct bh_loop *loop, struct fs_config config, struct virtio_fs_threads threads,
		  struct virtio_device **out, struct bh_err *err)
{
	struct virtio_fs *fs = bh_new(struct virtio_fs);
	struct virtio_workers_config workers = { &fs->device, VIRTIO_FS_WORKERS_MAX, serve,
						 is_quick, prepare_worker };

	fs->device = (struct virtio_device){ .ops = &fs_ops, .loop = loop };
	fs->threads = threads;
	config.finish = finish_parked;
	config.context = fs;
	if (fs_server_new(&config, &fs->server, err) < 0 ||
	    virtio_workers_new(&workers, &fs->workers, err) < 0) {
		fs_destroy(&fs->device);
		return bh_err_result(err);
	}
	*out = &fs->device;
	return 0;
}
