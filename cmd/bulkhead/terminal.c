#include "terminal.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"

#define CONTROLLING_TERMINAL "/dev/tty"
#define READ_SIZE (4 * BH_KIB)

/* No signal says that a running job has come to the foreground, or that echo is on again. */
#define BACKGROUND_POLL_MS 100

bool terminal_exists(void)
{
	bh_auto(bh_closep) int fd = open(CONTROLLING_TERMINAL, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd >= 0;
}

int terminal_open_pty(const Oci__ConsoleSize *size, int *master_fd, struct bh_err *err)
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	bh_auto(bh_closep) int fd = -1;
	struct termios modes;

	*master_fd = posix_openpt(flags);
	if (*master_fd < 0 || unlockpt(*master_fd) < 0 ||
	    (fd = ioctl(*master_fd, TIOCGPTPEER, flags)) < 0 || tcgetattr(fd, &modes) < 0)
		return bh_fail(err, errno, "open a terminal");
	cfmakeraw(&modes);
	if (tcsetattr(fd, TCSANOW, &modes) < 0 ||
	    (size && ioctl(fd, TIOCSWINSZ, &(struct winsize){ size->height, size->width }) < 0))
		return bh_fail(err, errno, "set up a terminal");
	return bh_take_fd(&fd);
}

static int copy_of(int fd, struct bh_err *err)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return copy < 0 ? bh_fail(err, errno, "pass stdin on") : copy;
}

/* Returns a stdin that neither gives input nor ends, as a terminal at which nobody types. */
static int open_silence(struct bh_err *err)
{
	int fd = eventfd(0, EFD_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "make a stdin") : fd;
}

static int open_pipe(struct terminal *terminal, struct bh_err *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	terminal->pipe_fd = ends[0];
	terminal->relay_fd = ends[1];
	return copy_of(terminal->pipe_fd, err);
}

static bool is_pipe(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

int terminal_open_input(struct terminal *terminal, const Oci__Process *process, bool detach,
			struct bh_err *err)
{
	int fd;

	terminal->raw_wanted = process->terminal;
	terminal->bare_newlines = process->terminal && !isatty(STDOUT_FILENO);
	terminal->in_pipeline = is_pipe(STDOUT_FILENO) || is_pipe(STDERR_FILENO);
	if (detach && isatty(STDIN_FILENO))
		return open_silence(err);
	if (tcgetsid(STDIN_FILENO) != getsid(0))
		return copy_of(STDIN_FILENO, err);
	terminal->fd = open(CONTROLLING_TERMINAL, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (terminal->fd < 0)
		return bh_fail(err, errno, "open " CONTROLLING_TERMINAL);
	fd = process->terminal ? terminal_open_pty(process->console_size, &terminal->relay_fd, err)
			       : open_pipe(terminal, err);
	if (fd >= 0)
		bh_set_nonblocking(terminal->relay_fd, true);
	return fd;
}

/* A terminal that was hung up, or that is not ours, has no job to be in the background of. */
static bool is_in_background(const struct terminal *terminal)
{
	pid_t foreground = terminal->fd < 0 ? -1 : tcgetpgrp(terminal->fd);

	return foreground >= 0 && foreground != getpgrp();
}

/* Whether another program of our pipeline has turned echo off, as sudo and less do to read. */
static bool is_borrowed(const struct terminal *terminal)
{
	struct termios modes;

	return terminal->in_pipeline && !terminal->raw_wanted && terminal->fd >= 0 &&
	       tcgetattr(terminal->fd, &modes) == 0 && !(modes.c_lflag & ECHO);
}

bool terminal_copy_size(const struct terminal *terminal)
{
	struct winsize size;

	return terminal->raw_wanted && terminal->fd >= 0 &&
	       ioctl(terminal->fd, TIOCGWINSZ, &size) == 0 &&
	       ioctl(terminal->relay_fd, TIOCSWINSZ, &size) == 0;
}

void terminal_take(struct terminal *terminal)
{
	struct termios raw;

	if (!terminal->raw_wanted || terminal->raw || is_in_background(terminal) ||
	    tcgetattr(STDIN_FILENO, &terminal->cooked) < 0)
		return;
	raw = terminal->cooked;
	cfmakeraw(&raw);
	if (terminal->bare_newlines) /* the program that we feed may write to this terminal */
		raw.c_oflag = terminal->cooked.c_oflag;
	terminal->raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
	terminal_copy_size(terminal); /* only the foreground job hears of a resize */
}

void terminal_release(struct terminal *terminal)
{
	/* After a SIGSTOP the shell has the terminal back, with modes of its own. */
	if (terminal->raw && !is_in_background(terminal))
		tcsetattr(STDIN_FILENO, TCSANOW, &terminal->cooked);
	terminal->raw = false;
}

int terminal_prepare_poll(struct terminal *terminal, struct pollfd out[static TERMINAL_POLL_COUNT])
{
	bool background = is_in_background(terminal), full = terminal->typed.size > 0;
	bool not_ours = background || is_borrowed(terminal);

	if (background)
		terminal_release(terminal);
	else
		terminal_take(terminal);
	out[0] = (struct pollfd){ not_ours || full || terminal->relay_fd < 0 ? -1 : terminal->fd,
				  POLLIN };
	out[1] = (struct pollfd){ terminal->relay_fd, full ? POLLOUT : 0 };
	return not_ours ? BACKGROUND_POLL_MS : BH_FOREVER;
}

/* With SIGTTIN blocked, the kernel fails a read from the background with EIO. */
static void read_typing(struct terminal *terminal)
{
	ssize_t got = read(terminal->fd, bh_buf_reserve(&terminal->typed, READ_SIZE), READ_SIZE);

	if (got > 0)
		bh_buf_commit(&terminal->typed, got);
	else if (got == 0 || (errno != EAGAIN && !is_in_background(terminal)))
		bh_closep(&terminal->relay_fd);
}

static void write_typing(struct terminal *terminal)
{
	ssize_t sent = write(terminal->relay_fd, terminal->typed.data, terminal->typed.size);

	if (sent > 0)
		bh_buf_consume(&terminal->typed, sent);
}

void terminal_relay(struct terminal *terminal,
		    const struct pollfd polled[static TERMINAL_POLL_COUNT])
{
	if (polled[1].revents & POLLHUP)
		bh_closep(&terminal->relay_fd);
	if (polled[0].revents && !is_borrowed(terminal))
		read_typing(terminal);
	if (terminal->typed.size > 0)
		write_typing(terminal);
}

void terminal_close(struct terminal *terminal)
{
	terminal_release(terminal);
	bh_closep(&terminal->fd);
	bh_closep(&terminal->relay_fd);
	bh_closep(&terminal->pipe_fd);
	bh_buf_free(&terminal->typed);
}
