#include "tunnel.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"

#define PIECE_SIZE (64 * BH_KIB)
#define STALL_TIMEOUT_MS 610000 /* for a side that takes nothing. A quiet tunnel has no limit. */

/* Does the next step of one direction. Returns false at its end. */
static bool carry(int from_fd, int to_fd, struct bh_buf *queue)
{
	ssize_t size;

	if (queue->size > 0) {
		size = bh_send(to_fd, queue->data, queue->size, NULL, MSG_DONTWAIT);
		bh_buf_consume(queue, bh_max(size, 0));
	} else {
		size = bh_receive(from_fd, bh_buf_reserve(queue, PIECE_SIZE), PIECE_SIZE, NULL,
				  MSG_DONTWAIT);
		bh_buf_commit(queue, bh_max(size, 0));
	}
	return size > 0 || size == -EAGAIN;
}

static struct pollfd awaited(int from_fd, int to_fd, const struct bh_buf *queue)
{
	return queue->size > 0 ? (struct pollfd){ to_fd, POLLOUT }
			       : (struct pollfd){ from_fd, POLLIN };
}

/* A guest that has stopped reading may still have something to say. */
void tunnel_run(struct tunnel *tunnel)
{
	int client_fd = tunnel->client_fd, guest_fd = tunnel->guest_fd;

	for (;;) {
		struct pollfd watched[] = { awaited(client_fd, guest_fd, &tunnel->to_guest),
					    awaited(guest_fd, client_fd, &tunnel->to_client) };
		bool is_quiet = tunnel->to_guest.size == 0 && tunnel->to_client.size == 0;

		if (TEMP_FAILURE_RETRY(
			    poll(watched, 2, is_quiet ? BH_FOREVER : STALL_TIMEOUT_MS)) <= 0 ||
		    (watched[1].revents && !carry(guest_fd, client_fd, &tunnel->to_client)))
			return;
		if (!watched[0].revents || carry(client_fd, guest_fd, &tunnel->to_guest))
			continue;
		if (tunnel->to_guest.size == 0)
			return;
		bh_buf_free(&tunnel->to_guest);
	}
}
