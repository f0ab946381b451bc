#include "agent/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <utlist.h>

#include "agent/agent.h"
#include "agent/discard.h"
#include "base/alloc.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/message.h"
#include "protocol/stream.h"

#define CHUNK_SIZE (64 * BH_KIB)
#define CHUNKS_PER_TURN 4
#define TERMINAL_BACKLOG_MAX (128 * BH_KIB) /* more than the kernel queues for one */
#define DETACHED_BACKLOG_MAX (256 * BH_KIB)
#define READ_CHECK_MAX_MS 128

struct stream {
	uint32_t port;
	enum stream_direction direction;
	struct bh_watch host, local;
	bool terminal;
	bool connected, claimed, released, ended;
	bool discards_rest;   /* its pipe stays open after its end */
	bool cut_off;	      /* its input is not whole, so its readers must see no end */
	bool detached;	      /* it has lost its connection to a restore */
	bool dropped;	      /* some output has been dropped since */
	bool input_complete;  /* the host had sent all of it when the streams were held */
	uint32_t heir;	      /* once it is disowned: the container whose jobs write to it */
	uint64_t inode;	      /* of its pipe, from then on */
	uint64_t offset;      /* what has been read */
	size_t budget;	      /* what may still be read */
	struct bh_buf unsent; /* at most a chunk, or a backlog */
	int unread_pipe_fd;   /* O_PATH, if the input ended before the process had read it all */
	struct {
		int pipe_fd; /* the end that the process reads, or -1 if its reads are not confirmed
			      */
		uint64_t confirmed_bytes;
		struct bh_timer timer;
		int interval_ms;
	} reads;
	struct stream *prev, *next;
};

enum progress {
	MOVED,
	BLOCKED,
	ENDED,
};

static struct stream *streams;
static bool held;

static struct bh_watch *source_of(struct stream *stream)
{
	return stream->direction == STREAM_INPUT ? &stream->host : &stream->local;
}

static struct bh_watch *sink_of(struct stream *stream)
{
	return stream->direction == STREAM_INPUT ? &stream->local : &stream->host;
}

static uint32_t events_of(struct stream *stream, const struct bh_watch *watch)
{
	return EPOLLET | (watch == source_of(stream) ? EPOLLIN : EPOLLOUT | EPOLLRDHUP);
}

static enum progress send_unsent(struct stream *stream)
{
	ssize_t sent = write(sink_of(stream)->fd, stream->unsent.data, stream->unsent.size);

	if (sent < 0)
		return errno == EAGAIN ? BLOCKED : ENDED;
	bh_buf_consume(&stream->unsent, sent);
	return MOVED;
}

static enum progress move_chunk(struct stream *stream)
{
	static uint8_t chunk[CHUNK_SIZE];
	ssize_t size = read(source_of(stream)->fd, chunk, bh_min(sizeof(chunk), stream->budget));
	ssize_t sent;

	/* EIO: nobody has the terminal open, but the process may open it again. */
	if (size < 0 && (errno == EAGAIN || (errno == EIO && stream->terminal)))
		return stream->released ? ENDED : BLOCKED;
	if (size <= 0)
		return ENDED;
	stream->offset += size;
	stream->budget -= size;
	sent = write(sink_of(stream)->fd, chunk, size);
	if (sent < 0 && errno != EAGAIN)
		return ENDED;
	sent = bh_max(sent, 0);
	if (sent < size)
		bh_buf_append(&stream->unsent, chunk + sent, size - sent);
	return MOVED;
}

static enum progress pump(struct stream *stream)
{
	for (int i = 0; i < CHUNKS_PER_TURN; i++) {
		enum progress progress =
			stream->unsent.size ? send_unsent(stream) : move_chunk(stream);

		if (progress != MOVED)
			return progress;
	}
	/*
	 * Yield to other streams. Re-arming makes the sink report an edge again once it has room.
	 */
	bh_loop_modify(agent_loop, sink_of(stream), events_of(stream, sink_of(stream)));
	return MOVED;
}

/*
 * Hangs up a terminal. Closing the master is not enough: the input stream and resizing hold it too.
 */
static void hang_up(int master_fd)
{
	bh_auto(bh_closep) int fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);

	if (fd >= 0)
		ioctl(fd, TIOCVHANGUP);
}

static size_t bytes_in_pipe(int fd)
{
	int queued = 0;

	ioctl(fd, FIONREAD, &queued);
	return queued;
}

static int reopen(int fd, int flags)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);

	return open(path, flags | O_CLOEXEC);
}

static void close_ends(struct stream *stream)
{
	if (stream->direction == STREAM_INPUT && stream->local.fd >= 0 && !stream->released &&
	    stream_has_unread_input(stream))
		stream->unread_pipe_fd = reopen(stream->local.fd, O_PATH);
	if (stream->terminal && stream->direction == STREAM_OUTPUT && stream->local.fd >= 0 &&
	    !stream->released)
		hang_up(stream->local.fd);
	if (stream->host.fd >= 0) /* a new child may still hold a copy */
		shutdown(stream->host.fd, SHUT_RDWR);
	bh_loop_close(agent_loop, &stream->host);
	if (stream->discards_rest && stream->local.fd >= 0) {
		bh_loop_remove(agent_loop, &stream->local);
		discard_pipe(bh_take_fd(&stream->local.fd));
	}
	if (stream->cut_off && stream->local.fd >= 0) {
		bh_loop_remove(agent_loop, &stream->local);
		keep_pipe_open(bh_take_fd(&stream->local.fd));
	}
	bh_loop_close(agent_loop, &stream->local);
	bh_buf_free(&stream->unsent);
}

/* Reads up to limit bytes of what the source has ready into unsent. */
static void read_ahead(struct stream *stream, size_t limit)
{
	while (stream->unsent.size < limit) {
		ssize_t size = read(source_of(stream)->fd,
				    bh_buf_reserve(&stream->unsent, CHUNK_SIZE), CHUNK_SIZE);

		if (size <= 0)
			break;
		bh_buf_commit(&stream->unsent, size);
		stream->offset += size;
	}
}

/* Has the loop report again what it has reported already. */
static void look_again(struct stream *stream, struct bh_watch *watch)
{
	if (watch->added)
		bh_loop_modify(agent_loop, watch, events_of(stream, watch));
}

/* Leaves a pipe that still has writers to be discarded, and puts one that has none in its place. */
static void cut_off_writers(struct stream *stream)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return;
	close(ends[1]);
	read_ahead(stream, stream->unsent.size + stream->budget);
	bh_loop_remove(agent_loop, &stream->local);
	discard_pipe(stream->local.fd);
	stream->local.fd = ends[0];
	stream->discards_rest = false;
}

/* No process waits for a reader that may never come. */
static void keep_latest_output(struct stream *stream)
{
	size_t limit = stream->unsent.size + CHUNKS_PER_TURN * CHUNK_SIZE;

	if (stream->discards_rest)
		cut_off_writers(stream);
	if (stream->released)
		return;
	read_ahead(stream, limit);
	if (stream->unsent.size >= limit)
		look_again(stream, &stream->local);
	if (stream->unsent.size > DETACHED_BACKLOG_MAX) {
		bh_buf_consume(&stream->unsent, stream->unsent.size - DETACHED_BACKLOG_MAX);
		stream->dropped = true;
	}
}

uint64_t stream_read_bytes(const struct stream *stream)
{
	return stream->offset - stream->unsent.size - bytes_in_pipe(stream->reads.pipe_fd);
}

static void check_reads_in(struct stream *stream, int interval_ms)
{
	stream->reads.interval_ms = bh_min(interval_ms, READ_CHECK_MAX_MS);
	bh_timer_start(agent_loop, &stream->reads.timer, stream->reads.interval_ms);
}

/* No event says that a pipe has become empty. */
static void check_reads(struct bh_timer *timer)
{
	struct stream *stream = bh_container_of(timer, struct stream, reads.timer);
	const uint64_t total = htole64(stream->offset);

	if (stream_read_bytes(stream) == stream->offset &&
	    send(stream->host.fd, &total, sizeof(total), MSG_NOSIGNAL) > 0)
		stream->reads.confirmed_bytes = stream->offset;
	else
		check_reads_in(stream, 2 * stream->reads.interval_ms);
}

void stream_confirm_reads(struct stream *stream, int pipe_fd)
{
	stream->reads.pipe_fd = pipe_fd;
	stream->reads.timer.expired = check_reads;
}

static void advance(struct stream *stream)
{
	if (!held && stream->detached && stream->direction == STREAM_OUTPUT && stream->local.added)
		keep_latest_output(stream);
	if (!held && !stream->ended && stream->host.added && stream->local.added)
		stream->ended = pump(stream) == ENDED;
	if (stream->reads.pipe_fd >= 0 && stream->offset > stream->reads.confirmed_bytes)
		check_reads_in(stream, 1);
	if (!stream->ended)
		return;
	bh_timer_stop(agent_loop, &stream->reads.timer);
	if (stream->released)
		bh_closep(&stream->reads.pipe_fd);
	close_ends(stream);
	if (stream->connected && (stream->released || stream->heir)) {
		bh_closep(&stream->unread_pipe_fd);
		DL_DELETE(streams, stream);
		free(stream);
	}
}

static void host_ready(struct bh_watch *watch, uint32_t events)
{
	struct stream *stream = bh_container_of(watch, struct stream, host);

	if (held) /* in a restored guest the connection is lost, which does not end the stream */
		return;
	/* A reader that has only shut down its own sending side is still there. */
	if (stream->direction == STREAM_OUTPUT && (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) &&
	    send(watch->fd, "", 0, MSG_NOSIGNAL) < 0 && errno != EAGAIN)
		stream->ended = true;
	advance(stream);
}

static void local_ready(struct bh_watch *watch, uint32_t events)
{
	advance(bh_container_of(watch, struct stream, local));
}

/* Starts to watch both ends once both have arrived. The first edge then starts the copying. */
static void start_if_whole(struct stream *stream)
{
	struct bh_watch *host = &stream->host, *local = &stream->local;
	struct bh_err err;

	if (!stream->ended && host->fd >= 0 && local->fd >= 0 &&
	    (bh_loop_add(agent_loop, host, events_of(stream, host), &err) < 0 ||
	     bh_loop_add(agent_loop, local, events_of(stream, local), &err) < 0)) {
		bh_warn("relay stdio: %s", err.text);
		stream->ended = true;
	}
	if (stream->ended)
		advance(stream);
}

static struct stream *find_or_add(uint32_t port)
{
	struct stream *stream;

	DL_SEARCH_SCALAR(streams, stream, port, port);
	if (stream)
		return stream;
	stream = bh_new(struct stream);
	stream->port = port;
	stream->host = (struct bh_watch){ .fd = -1, .ready = host_ready };
	stream->local = (struct bh_watch){ .fd = -1, .ready = local_ready };
	stream->budget = SIZE_MAX;
	stream->unread_pipe_fd = stream->reads.pipe_fd = -1;
	DL_PREPEND(streams, stream);
	return stream;
}

static void end_detachment(struct stream *stream)
{
	struct bh_buf backlog = { 0 };

	stream->detached = false;
	bh_loop_remove(agent_loop, &stream->local);
	if (!stream->dropped)
		return;
	bh_buf_printf(&backlog, STREAM_DROPPED_NOTICE);
	bh_buf_append(&backlog, stream->unsent.data, stream->unsent.size);
	bh_buf_free(&stream->unsent);
	stream->unsent = backlog;
	stream->dropped = false;
}

void streams_connect(uint32_t port, int fd)
{
	struct stream *stream = find_or_add(port);

	if (stream->connected) {
		close(fd);
		return;
	}
	if (stream->detached)
		end_detachment(stream);
	stream->connected = true;
	stream->host.fd = fd;
	start_if_whole(stream);
}

struct stream *stream_claim(uint32_t port, enum stream_direction direction)
{
	struct stream *stream = find_or_add(port);

	stream->direction = direction;
	stream->claimed = true;
	return stream;
}

void streams_abandon(uint32_t port)
{
	struct stream *stream;

	DL_SEARCH_SCALAR(streams, stream, port, port);
	if (stream && !stream->claimed)
		stream_release(stream);
}

void stream_attach(struct stream *stream, int fd)
{
	stream->local.fd = fd;
	stream->terminal = isatty(fd);
	if (bh_set_nonblocking(fd, true) < 0)
		stream->ended = true;
	start_if_whole(stream);
}

uint64_t stream_offset(struct stream *stream)
{
	if (stream->local.fd < 0)
		return stream->offset;
	if (!stream->terminal)
		return stream->offset + bytes_in_pipe(stream->local.fd);
	/* FIONREAD counts only the first part of what a terminal holds. */
	read_ahead(stream, TERMINAL_BACKLOG_MAX);
	advance(stream);
	return stream->offset;
}

bool stream_has_unread_input(const struct stream *stream)
{
	bh_auto(bh_closep) int fd = -1;

	if (stream->local.fd >= 0)
		return !stream->terminal && bytes_in_pipe(stream->local.fd) > 0;
	if (stream->unread_pipe_fd >= 0)
		fd = reopen(stream->unread_pipe_fd, O_RDONLY | O_NONBLOCK);
	return fd >= 0 && bytes_in_pipe(fd) > 0;
}

bool stream_has_writers(const struct stream *stream)
{
	return stream->local.fd >= 0 && !stream->terminal &&
	       bh_wait_fd(stream->local.fd, POLLHUP, 0) == -ETIMEDOUT;
}

void stream_release(struct stream *stream)
{
	stream->released = true;
	if (stream->direction == STREAM_INPUT || stream->local.fd < 0)
		stream->ended = true;
	else if (stream->terminal)
		stream->budget = TERMINAL_BACKLOG_MAX;
	else
		stream->budget = bytes_in_pipe(stream->local.fd);
	advance(stream);
}

void stream_cut_off(struct stream *stream)
{
	stream->cut_off = !stream->terminal;
}

bool stream_is_under_way(const struct stream *stream)
{
	return stream->offset > 0 && !stream->ended;
}

void stream_release_and_discard(struct stream *stream)
{
	stream->discards_rest = true;
	stream_release(stream);
}

void stream_disown(struct stream *stream, uint32_t container)
{
	struct stat pipe = { 0 };

	fstat(stream->local.fd, &pipe);
	stream->inode = pipe.st_ino;
	stream->heir = container;
}

void streams_for_each_disowned(uint32_t container, void (*visit)(uint64_t inode, void *context),
			       void *context)
{
	const struct stream *stream;

	DL_FOREACH(streams, stream)
		if (stream->heir == container)
			visit(stream->inode, context);
}

void streams_release_disowned(uint32_t container)
{
	struct stream *stream, *next;

	DL_FOREACH_SAFE(streams, stream, next)
		if (stream->heir == container)
			stream_release(stream);
}

void streams_hold(bool hold)
{
	struct stream *stream;

	held = hold;
	DL_FOREACH(streams, stream) {
		if (hold) {
			stream->input_complete = stream->direction == STREAM_INPUT &&
						 stream->host.fd >= 0 &&
						 bh_wait_fd(stream->host.fd, POLLRDHUP, 0) > 0;
		} else {
			look_again(stream, &stream->host);
			look_again(stream, &stream->local);
		}
	}
}

static void detach(struct stream *stream)
{
	if (stream->direction == STREAM_INPUT && stream->host.fd >= 0)
		read_ahead(stream, SIZE_MAX); /* a lost connection gets no more */
	bh_loop_close(agent_loop, &stream->host);
	stream->connected = false;
	stream->detached = true;
}

void streams_detach(Agent__Attachment *out)
{
	struct stream *stream, *next;

	DL_FOREACH_SAFE(streams, stream, next) {
		if (!stream->claimed) {
			stream_release(stream);
		} else if (stream->ended) {
			stream->connected = true; /* it waits for no connection */
			advance(stream);
		} else if (!stream->input_complete) {
			detach(stream);
			out->ports = bh_realloc(out->ports, out->n_ports + 1, sizeof(uint32_t));
			out->ports[out->n_ports++] = stream->port;
			out->offsets = bh_realloc(out->offsets, out->n_ports, sizeof(uint64_t));
			out->offsets[out->n_offsets++] = stream->offset;
		}
	}
}
