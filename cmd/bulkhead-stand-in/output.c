#include "output.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "protocol/standin.h"

static int ended_fd;
static int hand_over_fd; /* readable from the moment that the streams have their offsets */
static atomic_size_t adopted_count;
static _Atomic uint64_t written_bytes;

int outputs_init(struct bh_err *err)
{
	ended_fd = eventfd(0, EFD_CLOEXEC);
	hand_over_fd = eventfd(0, EFD_CLOEXEC);
	if (ended_fd < 0 || hand_over_fd < 0)
		return bh_fail(err, errno, "open its event descriptors");
	return 0;
}

int outputs_ended_fd(void)
{
	return ended_fd;
}

size_t outputs_adopted(void)
{
	return adopted_count;
}

uint64_t outputs_written(void)
{
	return written_bytes;
}

/* Returns what was received, 0 at the end of the stream, or -EAGAIN if it is to be handed over. */
static ssize_t receive(struct output *output, uint8_t *bytes, size_t size)
{
	struct pollfd watched[] = {
		{ .fd = output->socket_fd, .events = POLLIN },
		{ .fd = hand_over_fd, .events = POLLIN },
	};

	while (output->written < output->hand_over_at) {
		ssize_t got = bh_receive(output->socket_fd, bytes, size, NULL, MSG_DONTWAIT);

		if (got != -EAGAIN)
			return bh_max(got, 0);
		if (poll(watched, bh_countof(watched), BH_FOREVER) > 0 && watched[1].revents)
			watched[1].fd = -1;
	}
	return -EAGAIN;
}

/* Returns 0 at the end of the stream, -EAGAIN as above, or the error of a write. */
static int copy(struct output *output)
{
	/* On the stack, stack-clash protection would touch every page of it. */
	bh_auto(bh_freep) uint8_t *bytes = bh_realloc(NULL, STANDIN_COPY_SIZE, 1);
	ssize_t got;

	while ((got = receive(output, bytes, STANDIN_COPY_SIZE)) > 0) {
		int result = bh_write_all(output->file_fd, bytes, got);

		if (result < 0)
			return result;
		output->written += got;
		written_bytes += got;
	}
	return (int)got;
}

static void *copy_own(void *argument)
{
	struct output *output = argument;
	int result = copy(output);

	if (result == -EAGAIN)
		standin_send(STANDIN_LINK_FD, STANDIN_HAND_OVER, 0, NULL,
			     &(struct bh_fds){ 2, { output->socket_fd, output->file_fd } });
	/* A reader that left is no failure, and a terminal that was hung up says EIO. */
	else if (result < 0 && result != -EPIPE && result != -ECONNRESET && !output->terminal)
		output->write_error = -result;
	close(output->socket_fd); /* if it was our reader that left, the process gets SIGPIPE */
	if (output->file_fd == STDOUT_FILENO && !output->terminal)
		close(output->file_fd); /* stderr stays open, for our last words */
	output->open = false;
	eventfd_write(ended_fd, 1);
	return NULL;
}

int output_start(struct output *output, int socket_fd, int file_fd, bool terminal,
		 struct bh_err *err)
{
	*output = (struct output){ socket_fd, file_fd, terminal, .open = true,
				   .hand_over_at = STANDIN_NO_OFFSET };
	return bh_thread_start(NULL, copy_own, output, err);
}

void outputs_hand_over(struct output *outputs, const uint64_t *offsets, size_t count)
{
	for (size_t i = 0; i < count; i++)
		outputs[i].hand_over_at = offsets[i];
	eventfd_write(hand_over_fd, 1);
}

/* The supervisor has a copy of the socket, so a close alone would tell neither it nor the guest. */
static void end_adopted(struct output *output)
{
	shutdown(output->socket_fd, SHUT_RDWR);
	close(output->socket_fd);
	close(output->file_fd);
	free(output);
	adopted_count--;
}

static void *copy_adopted(void *output)
{
	copy(output);
	end_adopted(output);
	return NULL;
}

void output_adopt(int socket_fd, int file_fd)
{
	struct output *output = bh_new(struct output);
	struct bh_err ignored;

	*output = (struct output){ socket_fd, file_fd, .hand_over_at = STANDIN_NO_OFFSET };
	adopted_count++;
	if (bh_thread_start(NULL, copy_adopted, output, &ignored) < 0)
		end_adopted(output);
}
