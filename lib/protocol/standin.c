#include "protocol/standin.h"

#include <stdio.h>
#include <sys/socket.h>

#define HEADER_SIZE offsetof(struct standin_message, text)

int standin_send(int link_fd, enum standin_message_type type, uint32_t value, const char *text,
		 const struct bh_fds *fds)
{
	struct standin_message message = { .type = type, .value = value };
	ssize_t sent;

	snprintf(message.text, sizeof(message.text), "%s", text ?: "");
	sent = bh_send(link_fd, &message, HEADER_SIZE + strlen(message.text), fds, MSG_DONTWAIT);
	return sent < 0 ? (int)sent : 0;
}

bool standin_receive(int link_fd, struct standin_message *out, struct bh_fds *fds)
{
	ssize_t got;

	memset(out, 0, sizeof(*out));
	/* A peer that closes with mail unread gives one ECONNRESET, ahead of what it had sent. */
	do
		got = bh_receive(link_fd, out, sizeof(*out) - 1, fds, 0);
	while (got == -ECONNRESET);
	return got >= (ssize_t)HEADER_SIZE;
}
