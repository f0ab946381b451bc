/* The device's workers, in front of a server that does as each request's one byte says. */
#include "virtio/fs.h"

#include <pthread.h>
#include <semaphore.h>

#include "ring.h"
#include "unit.h"

#define BLOCK "b"
#define PARK "p"
#define ANSWER "a"
#define SLOW "s"

static struct guest *guest;
static struct ring *ring;
static struct virtio_device *device;
static struct fs_config server_config;
static sem_t entered, released;
static _Atomic uint64_t parked_token;
static _Atomic unsigned running, running_at_reset;
static _Atomic pid_t server_thread, helper_thread;

const struct jail_syscall fs_server_syscalls[] = { JAIL_END };

int fs_server_new(const struct fs_config *config, struct fs_server **out, struct bh_err *err)
{
	server_config = *config;
	return 0;
}

void fs_server_reset(struct fs_server *server)
{
	running_at_reset = running;
}

void fs_server_free(struct fs_server *server)
{
}

bool fs_server_is_quick(struct fs_server *server, const struct fs_buffers *buffers)
{
	return *(char *)buffers->in->iov_base != *SLOW;
}

void fs_server_run_locked(struct fs_server *server, void (*run)(void *), void *argument)
{
	run(argument);
}

size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers)
{
	char order = *(char *)buffers->in->iov_base;

	running++;
	server_thread = gettid();
	parked_token = buffers->token;
	sem_post(&entered);
	if (order == *BLOCK)
		sem_wait(&released);
	running--;
	return order == *PARK ? FS_PARKED : (size_t)order;
}

static int set_up(void **unused)
{
	struct bh_err err;

	sem_init(&entered, 0, 0);
	sem_init(&released, 0, 0);
	guest = guest_new();
	ring = &guest->rings[1];
	if (virtio_fs_new(guest->loop, (struct fs_config){ 0 }, (struct virtio_fs_threads){ 0 },
			  &device, &err) < 0 ||
	    virtio_workers_await_first(virtio_fs_workers(device), &err) < 0)
		return -1;
	guest_start(guest, device);
	return 0;
}

static int tear_down(void **unused)
{
	virtio_device_free(device);
	guest_free(guest);
	return 0;
}

static const struct vring_used_elem *await_reply(void)
{
	const struct vring_used_elem *used;

	while (!(used = ring_take(ring)))
		sched_yield();
	return used;
}

static void blocked_requests_stall_no_other(void **unused)
{
	const int blocked = GUEST_RING_SIZE - 1;

	for (int i = 0; i < blocked; i++)
		ring_offer(guest, ring, BLOCK, 1);
	ring_offer(guest, ring, ANSWER, 1);
	assert_int_equal(await_reply()->len, *ANSWER);
	for (int i = 0; i < blocked; i++) {
		sem_post(&released);
		assert_int_equal(await_reply()->len, *BLOCK);
	}
}

static void a_parked_request_is_given_back_when_it_is_finished(void **unused)
{
	const struct vring_used_elem *used;
	uint64_t token;

	ring_offer(guest, ring, PARK, 1);
	sem_wait(&entered);
	token = parked_token;
	ring_offer(guest, ring, ANSWER, 1);
	assert_int_equal(await_reply()->id, 1);
	server_config.finish(server_config.context, token, 42);
	used = await_reply();
	assert_int_equal(used->id, 0);
	assert_int_equal(used->len, 42);
}

static void *release_once_resetting(void *unused)
{
	while (__atomic_load_n(&device->active, __ATOMIC_RELAXED))
		sched_yield();
	sem_post(&released);
	return NULL;
}

static void a_reset_waits_for_running_requests(void **unused)
{
	pthread_t thread;

	ring_offer(guest, ring, BLOCK, 1);
	sem_wait(&entered);
	pthread_create(&thread, NULL, release_once_resetting, NULL);
	virtio_device_stop(device, NULL);
	assert_int_equal(running_at_reset, 0);
	assert_non_null(ring_take(ring));
	pthread_join(thread, NULL);

	guest_start(guest, device);
	ring_offer(guest, ring, ANSWER, 1);
	assert_int_equal(await_reply()->len, *ANSWER);
}

static void note_run(void *ran)
{
	*(bool *)ran = true;
}

/* Waits until the workers have answered the kicks of the device's start, and sleep. */
static void settle(void)
{
	bool idle = false;

	ring_offer(guest, ring, ANSWER, 1);
	await_reply();
	usleep(200000);
	virtio_fs_run_if_idle(device, note_run, &idle);
	assert_true(idle);
}

/* Offers a request as a vCPU does, without waking a worker. */
static bool offer_and_help(const char *order, void *(*successor)(void *))
{
	int kick_fd = ring->config.kick_fd;

	ring->config.kick_fd = -1;
	ring_offer(guest, ring, order, 1);
	ring->config.kick_fd = kick_fd;
	return virtio_workers_help(virtio_fs_workers(device), 1,
				   (struct virtio_helper){ successor });
}

static void a_helper_serves_only_quick_requests(void **unused)
{
	settle();
	assert_true(offer_and_help(ANSWER, NULL));
	assert_int_equal(server_thread, gettid());
	assert_int_equal(ring_take(ring)->len, *ANSWER);

	assert_true(offer_and_help(SLOW, NULL));
	assert_int_equal(await_reply()->len, *SLOW);
	assert_int_not_equal(server_thread, gettid());
}

static void *succeed_the_helper(void *unused)
{
	bool ran = false;

	virtio_fs_run_if_idle(device, note_run, &ran);
	offer_and_help(ANSWER, NULL);
	if (!ran && await_reply()->len == (uint8_t)*ANSWER && server_thread != gettid())
		helper_thread = gettid();
	sem_post(&released);
	return NULL;
}

static void a_helper_that_blocks_is_replaced_by_one_that_leaves_all_to_the_workers(void **unused)
{
	settle();
	assert_false(offer_and_help(BLOCK, succeed_the_helper));
	assert_int_equal(ring_take(ring)->len, *BLOCK);
	assert_int_not_equal(helper_thread, 0);
}

#define fs_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		fs_test(blocked_requests_stall_no_other),
		fs_test(a_parked_request_is_given_back_when_it_is_finished),
		fs_test(a_reset_waits_for_running_requests),
		fs_test(a_helper_serves_only_quick_requests),
		fs_test(a_helper_that_blocks_is_replaced_by_one_that_leaves_all_to_the_workers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
