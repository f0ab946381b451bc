/* Copying files in and out. The other end is one of the agent's own programs, run as an exec. */
#include "copy/copy.h"

#include <stdio.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/thread.h"
#include "named/exec.h"

#define MESSAGES_KEPT (16 * BH_KIB)

struct peer {
	const struct named_link *link;
	struct supervised process;
	pthread_t reader;
	struct bh_buf messages; /* the end of its stderr */
};

static void *read_messages(void *argument)
{
	struct peer *peer = argument;
	struct bh_buf *kept = &peer->messages;
	ssize_t got;

	while ((got = bh_read_some(peer->process.streams.fd[STDERR_FILENO],
				   bh_buf_reserve(kept, MESSAGES_KEPT), MESSAGES_KEPT)) > 0) {
		bh_buf_commit(kept, got);
		if (kept->size > MESSAGES_KEPT)
			bh_buf_consume(kept, kept->size - MESSAGES_KEPT);
	}
	bh_buf_append(kept, "", 1);
	return NULL;
}

static void peer_free(struct peer *peer)
{
	supervised_close(&peer->process);
	bh_buf_free(&peer->messages);
}

static int peer_start(struct peer *peer, const struct named_command *command, struct bh_err *err)
{
	if (named_exec(peer->link, command, &peer->process, err) < 0)
		return bh_err_result(err);
	return bh_thread_start(&peer->reader, read_messages, peer, err);
}

/* Prints all but the last line, which it returns. */
static const char *take_last_line(char *text)
{
	char *line = text;

	bh_defang(text);
	for (char *end; (end = strchr(line, '\n')); line = end + 1) {
		*end = '\0';
		if (end[1] == '\0')
			break;
		fprintf(stderr, "%s\n", line);
	}
	return line;
}

/* result is our own end's. If all that it saw is the peer's going, then the peer knows why. */
static int peer_finish(struct peer *peer, int result, struct bh_err *err)
{
	const int *streams = peer->process.streams.fd;
	bool is_ours = result < 0 && result != -EPIPE && result != -ECONNRESET;
	struct bh_err failure;
	const char *last;
	int status;

	shutdown(streams[STDIN_FILENO], SHUT_WR);
	if (result < 0)
		shutdown(streams[STDOUT_FILENO], SHUT_RDWR);
	status = named_wait(peer->link, &peer->process, &failure);
	pthread_join(peer->reader, NULL);
	last = take_last_line((char *)peer->messages.data);
	if (!is_ours && status < 0 && failure.reason == BH_REASON_PAUSED)
		bh_err_set(err, EBUSY, false, "a pause has cut the copy off: copy again");
	else if (!is_ours && status < 0)
		*err = failure;
	else if (!is_ours && status > 0)
		bh_err_set(err, EINVAL, false, "in the sandbox: %s",
			   *last ? last : "the copy was killed");
	else if (result == 0 && *last)
		fprintf(stderr, "%s\n", last);
	if (result == 0 && status == 0)
		return 0;
	bh_defang(err->text); /* it may hold the guest's names */
	return bh_err_result(err);
}

int named_copy_in(const struct named_link *link, const struct named_copy *copy, struct bh_err *err)
{
	bh_auto(peer_free) struct peer peer = { link, SUPERVISED_NONE };
	bh_auto(bh_freep) char *name = copy_name_of(copy->source);
	const struct named_command command = {
		.args = (char *[]){ "bulkhead-receive", (char *)copy->destination, name, NULL },
		.user = copy->user,
		.builtin = AGENT__BUILTIN__RECEIVE_FILES,
	};

	if (peer_start(&peer, &command, err) < 0)
		return bh_err_result(err);
	return peer_finish(
		&peer, copy_send(copy->source, peer.process.streams.fd[STDIN_FILENO], err), err);
}

int named_copy_out(const struct named_link *link, const struct named_copy *copy, mode_t umask,
		   struct bh_err *err)
{
	bh_auto(peer_free) struct peer peer = { link, SUPERVISED_NONE };
	bh_auto(bh_freep) char *name = copy_name_of(copy->source);
	const struct copy_destination to = { copy->destination, name, umask,
					     link->record->disk->size_bytes };
	const struct named_command command = {
		.args = (char *[]){ "bulkhead-send", (char *)copy->source, NULL },
		.user = "root",
		.builtin = AGENT__BUILTIN__SEND_FILES,
	};

	if (peer_start(&peer, &command, err) < 0)
		return bh_err_result(err);
	return peer_finish(&peer, copy_receive(peer.process.streams.fd[STDOUT_FILENO], &to, err),
			   err);
}
