#include "base/alloc.h"
#include "base/fd.h"
#include "base/thread.h"
#include "gate.h"

#define JOBS_MAX 512

struct job {
	struct relay_request request;
	struct channel guest;
	uint8_t query[RELAY_DATAGRAM_MAX];
};

static _Atomic unsigned job_count;

static void answer_datagram(struct job *job)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };

	names_answer(job->query, job->request.size, &answer);
	channel_write_all(&job->guest, answer.data, answer.size);
}

/* Over TCP, each message follows its size. */
static bool answer_next_query(struct job *job)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };
	uint16_t size;

	if (channel_read_all(&job->guest, &size, sizeof(size)) < 0 ||
	    ntohs(size) > sizeof(job->query) ||
	    channel_read_all(&job->guest, job->query, ntohs(size)) < 0)
		return false;
	bh_buf_append(&answer, &size, sizeof(size));
	names_answer(job->query, ntohs(size), &answer);
	size = htons(answer.size - sizeof(size));
	memcpy(answer.data, &size, sizeof(size));
	return size && channel_write_all(&job->guest, answer.data, answer.size) == 0;
}

static void job_free(struct job *job)
{
	channel_close(&job->guest);
	free(job);
	job_count--;
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	if (job->request.kind == RELAY_DATAGRAM)
		answer_datagram(job);
	else if (job->request.to.port != RELAY_DNS_PORT)
		connection_serve(&job->guest, &job->request.to);
	else if (channel_write_all(&job->guest, &(uint8_t){ 0 }, 1) == 0)
		while (answer_next_query(job))
			continue;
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
	job->guest.fd = call->stream_fd;
	if (call->request.size)
		memcpy(job->query, call->datagram, call->request.size);
	job_count++;
	if (bh_set_nonblocking(call->stream_fd, true) < 0 ||
	    bh_thread_start(NULL, run_job, job, &err) < 0) {
		job->guest.fd = -1;
		job_free(job);
		return -ENOBUFS;
	}
	return RELAY_TAKEN;
}
