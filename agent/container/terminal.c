#include "agent/container/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <termios.h>

#define CONSOLE "/dev/console"

int terminal_resize(int master_fd, uint32_t rows, uint32_t columns, struct bh_err *err)
{
	struct winsize size = { .ws_row = rows, .ws_col = columns };

	return ioctl(master_fd, TIOCSWINSZ, &size) < 0 ? bh_fail(err, errno, "resize the terminal")
						       : 0;
}

static int stop_adding_returns(int fd)
{
	struct termios modes;

	if (tcgetattr(fd, &modes) < 0)
		return -1;
	modes.c_oflag &= ~(tcflag_t)ONLCR;
	return tcsetattr(fd, TCSANOW, &modes);
}

int terminal_open(const Oci__Process *process, bool bare_newlines, struct bh_err *err)
{
	bh_auto(bh_closep) int master_fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
	const Oci__ConsoleSize *size = process->console_size;
	bh_auto(bh_closep) int fd = -1;

	if (master_fd < 0 || unlockpt(master_fd) < 0)
		return bh_fail(err, errno, "open /dev/ptmx");
	if (size && terminal_resize(master_fd, size->height, size->width, err) < 0)
		return bh_err_result(err);
	fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || ioctl(fd, TIOCSCTTY, 0) < 0 || fchown(fd, process->user->uid, -1) < 0 ||
	    dup2(fd, STDIN_FILENO) < 0 || dup2(fd, STDOUT_FILENO) < 0 ||
	    dup2(fd, STDERR_FILENO) < 0 || (bare_newlines && stop_adding_returns(fd) < 0))
		return bh_fail(err, errno, "set up the terminal");
	return bh_take_fd(&master_fd);
}

int terminal_bind_console(struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		open_tree(STDIN_FILENO, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (fd < 0 || (mknod(CONSOLE, S_IFREG | 0666, 0) < 0 && errno != EEXIST) ||
	    move_mount(fd, "", AT_FDCWD, CONSOLE, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount %s", CONSOLE);
	return 0;
}
