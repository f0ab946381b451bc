/* The device's workers, in front of a server that does as each request's one byte says. */
#include "virtio/fs.h"

#include <pthread.h>
#include <semaphore.h>

#include "ring.h"
#include "unit.h"

#define BLOCK "b"
#define PARK "p"
#define ANSWER "a"

static struct guest *guest;
static struct ring *ring;
static struct virtio_device *device;
static struct fs_config server_config;
static sem_t entered, released;
static _Atomic uint64_t parked_token;
static _Atomic unsigned running, running_at_reset;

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

size_t fs_server_handle(struct fs_server *server, const struct fs_buffers *buffers)
{
	char order = *(char *)buffers->in->iov_base;

	running++;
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

#define fs_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		fs_test(blocked_requests_stall_no_other),
		fs_test(a_parked_request_is_given_back_when_it_is_finished),
		fs_test(a_reset_waits_for_running_requests),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
