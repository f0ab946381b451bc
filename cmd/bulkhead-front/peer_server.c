/* The calls that peers make of us. See peer.h. */
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/thread.h"
#include "link.h"
#include "peer.h"
#include "protocol/envd_frame.h"
#include "protocol/serve_launch.h"
#include "tunnel.h"

#define LINKS_MAX 4096
#define BEAT_MS 1000
#define ACCEPT_RETRY_MS 100

struct job {
	const Serve__PeerCall *call;
	void *reply;
	int leased_fd, result;
	struct bh_err err;
};

static atomic_uint link_count;

static int send_answer(int fd, Serve__PeerAnswer *answer)
{
	answer->version = PEER_VERSION;
	answer->replica = peer_self;
	return envd_send(fd, answer, bh_deadline_ms(SERVE_PEER_PATIENCE_MS));
}

/* It vouches for our broker too, so that one that hangs is found out. */
static int send_beat(int fd)
{
	const struct ttrpc_request request = { &serve__broker__descriptor, "ListReplicas",
					       .timeout_ms = SERVE_PEER_PATIENCE_MS };
	struct bh_err ignored;

	return broker_call_here(&request, NULL, &ignored)
		       ?: send_answer(fd, &(Serve__PeerAnswer)SERVE__PEER_ANSWER__INIT);
}

static int perform(struct job *job, struct bh_err *err)
{
	const Serve__PeerCall *call = job->call;
	struct ttrpc_request request = { &serve__broker__descriptor, call->method };
	const ProtobufCMethodDescriptor *method =
		protobuf_c_service_descriptor_get_method_by_name(request.service, call->method);
	bh_auto(bh_message_freep) void *message = NULL;

	if (!method || method->input == &serve__peer__descriptor)
		return bh_refuse(err, ENOSYS, "replica %d does not support this: upgrade it",
				 peer_self);
	request.message = message = protobuf_c_message_unpack(
		method->input, NULL, call->message.len, call->message.data);
	if (!message)
		return bh_refuse(err, EPROTO, "replica %d was sent garbage", peer_self);
	if (!call->leases)
		return broker_call_here(&request, &job->reply, err);
	job->leased_fd = peer_lease(request, &job->reply, err);
	return bh_min(job->leased_fd, 0);
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	job->result = perform(job, &job->err);
	return NULL;
}

static void await_job(pthread_t worker, int fd)
{
	for (;;) {
		int64_t until_ns = bh_clock_ns(CLOCK_REALTIME) + BEAT_MS * BH_NS_PER_MS;
		const struct timespec until = { until_ns / BH_NS_PER_S, until_ns % BH_NS_PER_S };

		if (pthread_timedjoin_np(worker, NULL, &until) == 0)
			return;
		send_beat(fd);
	}
}

static int send_outcome(int fd, struct job *job)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	Serve__PeerAnswer answer = SERVE__PEER_ANSWER__INIT;
	Serve__Failure failure = SERVE__FAILURE__INIT;

	if (job->result < 0) {
		failure.code = -job->result;
		failure.text = job->err.text;
		answer.failure = &failure;
	} else {
		bh_message_pack(job->reply, &packed);
		answer.has_reply = true;
		answer.reply =
			(ProtobufCBinaryData){ packed.size, (uint8_t *)bh_buf_text(&packed) };
	}
	return send_answer(fd, &answer);
}

void peer_answer(int fd)
{
	bh_auto(bh_message_freep) Serve__PeerCall *call = NULL;
	struct job job = { .leased_fd = -1 };
	struct tunnel tunnel = { fd };
	pthread_t worker;

	if (send_beat(fd) < 0 || envd_receive(fd, &serve__peer_call__descriptor, PEER_FRAME_MAX,
					      &call, bh_deadline_ms(SERVE_PEER_PATIENCE_MS)) < 0)
		return;
	job.call = call;
	if (bh_thread_start(&worker, run_job, &job, &job.err) == 0)
		await_job(worker, fd);
	else
		job.result = bh_err_result(&job.err);
	tunnel.guest_fd = job.leased_fd;
	if (send_outcome(fd, &job) == 0 && tunnel.guest_fd >= 0)
		tunnel_run(&tunnel);
	bh_closep(&tunnel.guest_fd);
	bh_buf_free(&tunnel.to_client);
	bh_buf_free(&tunnel.to_guest);
	bh_message_free(job.reply);
}

static void *serve_link(void *argument)
{
	struct bh_err ignored; /* the other end reports it */
	bh_auto(bh_closep) int fd = link_open((int)(intptr_t)argument, true,
					      bh_deadline_ms(SERVE_PEER_PATIENCE_MS), &ignored);

	if (fd >= 0)
		peer_answer(fd);
	link_count--;
	return NULL;
}

static void *accept_links(void *argument)
{
	int listener_fd = (int)(intptr_t)argument;
	struct bh_err ignored;

	while (bh_wait_fd(listener_fd, POLLIN, BH_FOREVER) > 0) {
		int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd < 0) {
			poll(NULL, 0, ACCEPT_RETRY_MS);
		} else if (++link_count > LINKS_MAX ||
			   bh_thread_start(NULL, serve_link, (void *)(intptr_t)fd, &ignored) < 0) {
			link_count--;
			close(fd);
		}
	}
	_exit(EXIT_FAILURE); /* the broker starts another front */
}

int peer_server_start(int listener_fd, const Serve__FrontConfig *config, struct bh_err *err)
{
	if (!config->has_replica)
		return 0;
	peer_self = (int)config->replica;
	return link_set_secret(config->peer_secret, err)
		       ?: bh_thread_start(NULL, accept_links, (void *)(intptr_t)listener_fd, err);
}
