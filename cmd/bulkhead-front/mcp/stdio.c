/* MCP on stdin and stdout: a message on each line. Each call of a tool gets a thread. */
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"
#include "mcp/message.h"

#define CALLS_MAX 64
#define OUTLINE_SIZE_MAX (4 * BH_KIB)
#define LAST_CALLS_MS 1000 /* how long they get once the input has ended */

struct channel {
	int output_fd;
	pthread_mutex_t output_lock;
	_Atomic bool is_broken;

	pthread_mutex_t lock; /* for the count */
	pthread_cond_t changed;
	size_t call_count;
};

struct call {
	struct channel *channel;
	struct bh_buf text;
	struct exchange client; /* it stands for a client over HTTP, with a socket to cancel by */
	int other_end_fd;
	struct mcp_message message;
};

/* Of a line that is too long we keep the outermost object, so that its id gets the refusal. */
struct line {
	struct bh_buf text;
	bool is_overlong, in_string, is_escaped;
	size_t depth;
};

static void outline(struct line *line, const char *data, size_t size)
{
	for (const char *c = data; c < data + size; c++) {
		bool is_syntax = !line->in_string;

		line->depth -= is_syntax && line->depth > 0 && (*c == '}' || *c == ']');
		if (line->depth <= 1 && line->text.size < OUTLINE_SIZE_MAX)
			bh_buf_append(&line->text, c, 1);
		line->depth += is_syntax && (*c == '{' || *c == '[');
		line->in_string ^= *c == '"' && !line->is_escaped;
		line->is_escaped = *c == '\\' && !line->is_escaped;
	}
}

static void add_to_line(struct line *line, const char *data, size_t size)
{
	if (!line->is_overlong && line->text.size + size > MCP_MESSAGE_MAX) {
		bh_auto(bh_buf_free) struct bh_buf start = line->text;

		*line = (struct line){ .is_overlong = true };
		outline(line, bh_buf_text(&start), start.size);
	}
	if (line->is_overlong)
		outline(line, data, size);
	else
		bh_buf_append(&line->text, data, size);
}

static void send_line(struct channel *channel, const char *text)
{
	bh_auto(bh_freep) char *line = bh_format("%s\n", text);
	bh_guard(&channel->output_lock);

	if (bh_write_all(channel->output_fd, line, strlen(line)) < 0)
		channel->is_broken = true;
}

static void end_call(struct call *call)
{
	struct channel *channel = call->channel;
	bh_guard(&channel->lock);

	channel->call_count--;
	pthread_cond_broadcast(&channel->changed);
	mcp_message_free(&call->message);
	exchange_free(&call->client);
	bh_closep(&call->client.client_fd);
	bh_closep(&call->other_end_fd);
	bh_buf_free(&call->text);
	free(call);
}

static void *run_call(void *argument)
{
	struct call *call = argument;
	bh_auto(bh_freep) char *answer = mcp_answer(&call->message);

	if (answer)
		send_line(call->channel, answer);
	end_call(call);
	return NULL;
}

/* Takes the text. */
static struct call *begin_call(struct channel *channel, struct bh_buf text, bool *has_room)
{
	struct call *call = bh_new(struct call);
	int pair[2] = { -1, -1 };
	bh_guard(&channel->lock);

	*has_room = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0 &&
		    channel->call_count < CALLS_MAX;
	*call = (struct call){
		channel,
		text,
		{ .client_fd = pair[0],
		  .path = bh_strdup(""),
		  .handler = &mcp_handler,
		  .guest_fd = -1 },
		pair[1],
		{ &call->client, mcp_config->stdio_key, "stdio" },
	};
	channel->call_count++;
	return call;
}

static void take_line(struct channel *channel, struct line *line)
{
	const char *text = bh_buf_text(&line->text);
	const char *start = bh_skip_prefix(text, BH_BYTE_ORDER_MARK) ?: text;
	const struct json_span span = { start, line->text.size - (start - text) };
	struct bh_err ignored;
	struct call *call;
	bool has_room;

	if (strspn(start, " \t\r") == span.size && !line->is_overlong) {
		bh_buf_free(&line->text);
		return;
	}
	call = begin_call(channel, line->text, &has_room);
	if (line->is_overlong)
		mcp_refuse(&call->message, MCP_BAD_REQUEST, "a message may have at most %d MiB",
			   (int)(MCP_MESSAGE_MAX / BH_MIB));
	*line = (struct line){ 0 };
	mcp_read(&call->message, span);
	if (mcp_is_slow(&call->message)) {
		if (has_room && bh_thread_start(NULL, run_call, call, &ignored) == 0)
			return;
		mcp_refuse(&call->message, MCP_BUSY, "at most %d calls can run at once", CALLS_MAX);
	}
	run_call(call);
}

static void await_calls(struct channel *channel, int64_t deadline_ms)
{
	bh_guard(&channel->lock);

	while (channel->call_count > 0 &&
	       bh_cond_wait(&channel->changed, &channel->lock, deadline_ms))
		continue;
}

/* The channel is static, since calls that are slow outlast this. */
void mcp_serve_stdio(int input_fd, int output_fd)
{
	static struct channel channel = { .output_lock = PTHREAD_MUTEX_INITIALIZER,
					  .lock = PTHREAD_MUTEX_INITIALIZER,
					  .changed = PTHREAD_COND_INITIALIZER };
	struct line line = { 0 };
	char data[64 * BH_KIB];
	ssize_t size;

	channel.output_fd = output_fd;
	while (!channel.is_broken && (size = bh_read_some(input_fd, data, sizeof(data))) > 0) {
		for (const char *next = data, *end = data + size, *stop; next < end;
		     next = stop + (stop < end)) {
			stop = memchr(next, '\n', end - next) ?: end;
			add_to_line(&line, next, stop - next);
			if (stop < end)
				take_line(&channel, &line);
		}
	}
	take_line(&channel, &line);
	await_calls(&channel, bh_deadline_ms(LAST_CALLS_MS));
}
