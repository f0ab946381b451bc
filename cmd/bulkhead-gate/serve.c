#include "base/alloc.h"
#include "base/fd.h"
#include "base/thread.h"
#include "dns.h"
#include "gate.h"

#define JOBS_MAX 512

struct job {
	struct relay_request request;
	int stream_fd;
	uint8_t query[RELAY_DATAGRAM_MAX];
};

static _Atomic unsigned job_count;

static void answer_datagram(struct job *job)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };

	names_answer(job->query, job->request.size, NS_PACKETSZ, &answer);
	bh_send(job->stream_fd, answer.data, answer.size, NULL, 0);
}

/* Answers one query over TCP, where each message follows its size. */
static bool answer_next_query(struct job *job, struct channel *guest)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };
	uint16_t size;

	if (channel_read_all(guest, &size, sizeof(size)) < 0 || ntohs(size) > sizeof(job->query) ||
	    channel_read_all(guest, job->query, ntohs(size)) < 0)
		return false;
	bh_buf_append(&answer, &size, sizeof(size));
	names_answer(job->query, ntohs(size), NS_MAXMSG, &answer);
	size = htons(answer.size - sizeof(size));
	memcpy(answer.data, &size, sizeof(size));
	return size && channel_write_all(guest, answer.data, answer.size) == 0;
}

static void answer_connection(struct job *job)
{
	struct relay_stream stream = { .fd = job->stream_fd };
	struct channel guest = { .stream = &stream };

	bh_buf_append(&stream.unsent, &(uint8_t){ 0 }, 1); /* the dial has worked */
	while (answer_next_query(job, &guest))
		continue;
	channel_finish(&guest);
	bh_buf_free(&stream.unsent);
}

static void job_free(struct job *job)
{
	bh_closep(&job->stream_fd);
	free(job);
	job_count--;
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	if (job->request.kind == RELAY_DATAGRAM)
		answer_datagram(job);
	else if (job->request.to.port == RELAY_DNS_PORT)
		answer_connection(job);
	else
		connection_serve(job->stream_fd, &job->request.to);
	job_free(job);
	return NULL;
}

int serve_call(const struct relay_call *call)
{
	struct bh_err err;
	struct job *job;

	if (call->request.kind != RELAY_CONNECT && call->request.kind != RELAY_DATAGRAM)
		return -EPERM;
	if (job_count >= JOBS_MAX)
		return -ENOBUFS;
	job = bh_new(struct job);
	job->request = call->request;
	job->stream_fd = call->stream_fd;
	if (call->request.size)
		memcpy(job->query, call->datagram, call->request.size);
	job_count++;
	if (bh_set_nonblocking(call->stream_fd, true) < 0 ||
	    bh_thread_start(NULL, run_job, job, &err) < 0) {
		job->stream_fd = -1;
		job_free(job);
		return -ENOBUFS;
	}
	return RELAY_TAKEN;
}
