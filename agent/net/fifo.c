/*
 * The guest's end of a FIFO. While the guest has a reader, the host's writers may feed it. While it
 * has only writers, they feed the host's reader. We open an end here only once the host has its
 * counterpart, so that a FIFO which is used inside the guest alone behaves as ever.
 */
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "agent/net/bridge.h"
#include "agent/thread.h"
#include "base/alloc.h"
#include "base/file.h"

/* No event says that a thread has given up an open, or that a reader has stayed after an end. */
#define REVIEW_MS 250

enum {
	READERS = 1 << 0,
	WRITERS = 1 << 1,
};

/* A thread that is in a call that opens the FIFO. */
struct opener {
	pid_t thread;
	struct thread_call call;
	unsigned ends;
	struct opener *next;
};

struct fifo {
	struct bridge *bridge;
	struct statx file;
	struct bh_watch events; /* an inotify descriptor */
	struct bh_timer review;
	struct opener *openers;

	bool is_reading; /* the host reads its FIFO for us */
	bool has_asked;	 /* and owes us a chunk or an end */
	bool is_ending;	 /* an end follows the chunk that waits */
	bool is_offering;
	struct ttrpc_call *call; /* that waits for the answer to the offer */
};

static int open_end(const struct fifo *fifo, int access)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fifo->bridge->path_fd);
	int fd = open(path, access | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* It must not ask the file server, which may be waiting for us. */
static bool identify(int dir_fd, const char *path, struct statx *out)
{
	return statx(dir_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, out) == 0;
}

/* The mode of a link in that folder says how the file is open. */
static unsigned ends_of_process(const struct fifo *fifo, const char *pid)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%s/fd", pid);
	bh_auto(bh_close_dirp) DIR *fds = opendir(path);
	unsigned ends = 0;
	struct statx file;
	struct stat link;

	for (const struct dirent *fd; fds && (fd = bh_next_entry(fds));)
		if (identify(dirfd(fds), fd->d_name, &file) && file.stx_ino == fifo->file.stx_ino &&
		    file.stx_dev_minor == fifo->file.stx_dev_minor && S_ISFIFO(file.stx_mode) &&
		    fstatat(dirfd(fds), fd->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0)
			ends |= (link.st_mode & S_IRUSR ? READERS : 0) |
				(link.st_mode & S_IWUSR ? WRITERS : 0);
	return ends;
}

/* Drops the openers whose calls have ended, and returns whether there were any. */
static bool drop_finished_openers(struct fifo *fifo)
{
	struct opener *opener, *next;
	struct thread_call now;
	bool any = false;

	LL_FOREACH_SAFE(fifo->openers, opener, next) {
		if (thread_read_call(opener->thread, &now) &&
		    memcmp(&now, &opener->call, sizeof(now)) == 0)
			continue;
		LL_DELETE(fifo->openers, opener);
		free(opener);
		any = true;
	}
	return any;
}

/*
 * Says which ends containers have open, or are opening. No test of the FIFO itself would go
 * unnoticed.
 */
static unsigned count_ends(struct fifo *fifo)
{
	bh_auto(bh_close_dirp) DIR *processes = NULL;
	unsigned ends = 0;

	drop_finished_openers(fifo);
	for (const struct opener *opener = fifo->openers; opener; opener = opener->next)
		ends |= opener->ends;
	processes = opendir("/proc");
	for (const struct dirent *entry;
	     processes && !(ends & READERS) && (entry = bh_next_entry(processes));)
		if (strtol(entry->d_name, NULL, 10) > 1)
			ends |= ends_of_process(fifo, entry->d_name);
	return ends;
}

static void ask(struct fifo *fifo)
{
	if (!fifo->is_reading || fifo->has_asked || fifo->bridge->conduit.has_chunk)
		return;
	fifo->has_asked = true;
	conduit_send(&fifo->bridge->conduit, CONDUIT_WANT);
}

static void answer_offer(struct fifo *fifo)
{
	if (fifo->call)
		ttrpc_reply(bh_take(&fifo->call), NULL);
}

/* Once we read, the end of the data ends the offer. */
static void set_offering(struct fifo *fifo, bool wanted)
{
	struct conduit *conduit = &fifo->bridge->conduit;

	if (wanted == fifo->is_offering || (!wanted && conduit->source.fd >= 0))
		return;
	fifo->is_offering = wanted;
	conduit_send(conduit, wanted ? CONDUIT_OFFER : CONDUIT_END);
	if (!wanted)
		answer_offer(fifo);
}

static void review(struct fifo *fifo)
{
	struct conduit *conduit = &fifo->bridge->conduit;
	unsigned ends = count_ends(fifo);

	/* A writer that never came leaves our end waiting for one. Coming and going wakes it. */
	if (!ends && conduit->source.fd >= 0 && conduit->wanted)
		bh_closep(&(int){ open_end(fifo, O_WRONLY) });
	if (fifo->is_reading && !(ends & READERS)) {
		fifo->is_reading = fifo->has_asked = false;
		conduit_send(conduit, CONDUIT_STOP);
	}
	set_offering(fifo, ends == WRITERS);
	if (ends & READERS && !fifo->is_offering) {
		fifo->is_reading = true;
		conduit_push(conduit);
		ask(fifo);
	}
	if (fifo->openers)
		bh_timer_start(agent_loop, &fifo->review, REVIEW_MS);
}

static void on_review(struct bh_timer *timer)
{
	struct fifo *fifo = bh_container_of(timer, struct fifo, review);

	if (!fifo->openers || drop_finished_openers(fifo) ||
	    !(fifo->is_reading || fifo->is_offering) || fifo->bridge->conduit.has_chunk)
		review(fifo);
	else
		bh_timer_start(agent_loop, timer, REVIEW_MS);
}

static void on_close(struct bh_watch *watch, uint32_t events)
{
	struct fifo *fifo = bh_container_of(watch, struct fifo, events);
	uint8_t records[BH_KIB];

	while (read(watch->fd, records, sizeof(records)) > 0)
		continue;
	if (fifo->is_reading)
		review(fifo);
	else if (fifo->is_offering && !fifo->review.prev)
		bh_timer_start(agent_loop, &fifo->review, REVIEW_MS);
}

static int open_sink(struct conduit *conduit)
{
	return open_end(bh_container_of(conduit, struct bridge, conduit)->fifo, O_WRONLY);
}

/* The reader is probably about to go, so the host's next writer must not be let in for it. */
static void end_input(struct fifo *fifo)
{
	conduit_set_sink(&fifo->bridge->conduit, -1);
	fifo->is_ending = false;
	if (fifo->is_reading)
		conduit_send(&fifo->bridge->conduit, CONDUIT_STOP);
	fifo->is_reading = fifo->has_asked = false;
	bh_timer_start(agent_loop, &fifo->review, REVIEW_MS);
}

static void on_written(struct conduit *conduit)
{
	struct fifo *fifo = bh_container_of(conduit, struct bridge, conduit)->fifo;

	if (fifo->is_ending)
		end_input(fifo);
	else
		ask(fifo);
}

static void on_source_end(struct conduit *conduit)
{
	struct fifo *fifo = bh_container_of(conduit, struct bridge, conduit)->fifo;

	fifo->is_offering = false;
	bh_timer_start(agent_loop, &fifo->review, 0);
}

/* A chunk that no reader has had a chance at waits for the next. */
static void take_end(struct fifo *fifo)
{
	struct conduit *conduit = &fifo->bridge->conduit;

	if (conduit->sink.fd >= 0 && !fifo->is_reading)
		conduit_drop_chunk(conduit);
	fifo->is_ending = conduit->has_chunk;
	if (fifo->is_ending)
		return;
	/* A writer has come and gone without a word. */
	if (conduit->sink.fd < 0 && fifo->is_reading)
		conduit_set_sink(conduit, open_end(fifo, O_WRONLY));
	end_input(fifo);
}

/* What we were keeping for a reader here goes back to the host, ahead of the writer's own bytes. */
static void take_want(struct fifo *fifo)
{
	struct conduit *conduit = &fifo->bridge->conduit;

	if (!fifo->is_offering)
		return;
	if (conduit->source.fd < 0) {
		conduit_set_source(conduit, open_end(fifo, O_RDONLY));
		conduit_push(conduit);
		conduit_set_sink(conduit, -1);
	}
	answer_offer(fifo);
	conduit_want(conduit);
}

void fifo_receive(struct fifo *fifo, const struct conduit_message *message, struct bh_reader chunk)
{
	struct conduit *conduit = &fifo->bridge->conduit;

	switch (message->op) {
	case CONDUIT_DATA:
		fifo->has_asked = false;
		/* It is full if we have asked again since a CONDUIT_STOP. */
		if (!conduit_take(conduit, message, chunk))
			bh_buf_append(&conduit->chunk, chunk.next, chunk.left);
		break;
	case CONDUIT_END:
		take_end(fifo);
		break;
	case CONDUIT_WANT:
		take_want(fifo);
		break;
	case CONDUIT_WAIT:
		answer_offer(fifo);
		break;
	default: /* CONDUIT_STOP */
		conduit->wanted = false;
		conduit_set_source(conduit, -1);
		on_source_end(conduit);
	}
}

/* Returns which ends a call opens, which for most is none. */
static unsigned ends_of_call(pid_t thread, const struct thread_call *call)
{
	uint64_t flags = O_PATH;

	if (call->number == SYS_open)
		flags = call->arguments[1];
	else if (call->number == SYS_openat)
		flags = call->arguments[2];
	else if (call->number == SYS_creat)
		flags = O_WRONLY;
	else if (call->number == SYS_openat2)
		thread_read_memory(thread, call->arguments[2], &flags, sizeof(flags));
	if (flags & (O_PATH | O_DIRECTORY))
		return 0;
	return ((flags & O_ACCMODE) != O_WRONLY ? READERS : 0) |
	       ((flags & O_ACCMODE) != O_RDONLY ? WRITERS : 0);
}

/*
 * A writer that does not block fails unless we are the FIFO's reader by the time that it goes on.
 */
int fifo_use(struct fifo *fifo, pid_t thread, struct ttrpc_call *call)
{
	bh_auto(bh_freep) struct opener *opener = bh_new(struct opener);
	bool was_offering = fifo->is_offering;

	opener->thread = thread;
	if (!thread_read_call(thread, &opener->call) ||
	    !(opener->ends = ends_of_call(thread, &opener->call)))
		return 0;
	opener->next = fifo->openers;
	fifo->openers = bh_take(&opener);
	review(fifo);
	if (was_offering || !fifo->is_offering || fifo->call)
		return 0;
	fifo->call = call;
	return TTRPC_LATER;
}

int fifo_start(struct bridge *bridge, struct channel *channel, struct bh_err *err)
{
	static const struct conduit_ops ops = { open_sink, on_source_end, .written = on_written };
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", bridge->path_fd);
	struct fifo *fifo = bridge->fifo = bh_new(struct fifo);

	*fifo = (struct fifo){ bridge,
			       .events = { inotify_init1(IN_NONBLOCK | IN_CLOEXEC), on_close },
			       { on_review } };
	conduit_init(&bridge->conduit, &ops, channel, bridge->request.id, true);
	if (fifo->events.fd < 0 || inotify_add_watch(fifo->events.fd, path, IN_CLOSE) < 0 ||
	    !identify(bridge->path_fd, "", &fifo->file))
		return bh_fail(err, errno, "watch a FIFO");
	return bh_loop_add(agent_loop, &fifo->events, EPOLLIN, err);
}

void fifo_stop(struct bridge *bridge)
{
	struct fifo *fifo = bh_take(&bridge->fifo);
	struct opener *opener, *next;

	answer_offer(fifo);
	bh_timer_stop(agent_loop, &fifo->review);
	bh_loop_close(agent_loop, &fifo->events);
	LL_FOREACH_SAFE(fifo->openers, opener, next)
		free(opener);
	free(fifo);
}
