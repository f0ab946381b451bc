#include "vmm/qemu/monitor.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"

#define LINE_MAX_BYTES (64 * BH_KIB)
#define READ_BYTES 1024

static void take_line(struct monitor *monitor, const char *line)
{
	bool refused = bh_skip_prefix(line, "{\"error\"");

	if (refused || bh_skip_prefix(line, "{\"return\"")) {
		monitor->replies_due -= monitor->replies_due > 0;
	} else if (monitor->awaited) {
		refused = monitor->feared && strstr(line, monitor->feared);
		if (refused || strstr(line, monitor->awaited))
			monitor->awaited = monitor->feared = NULL;
	}
	if (refused)
		bh_err_set(&monitor->refusal, EIO, false, "QEMU says %.*s",
			   (int)strcspn(line, "\r"), line);
}

static void on_socket(struct bh_watch *watch, uint32_t events)
{
	struct monitor *monitor = bh_container_of(watch, struct monitor, socket);
	struct bh_buf *input = &monitor->input;
	ssize_t got = bh_receive(watch->fd, bh_buf_reserve(input, READ_BYTES), READ_BYTES, NULL,
				 MSG_DONTWAIT);
	uint8_t *end;

	if (got == -EAGAIN)
		return;
	if (got <= 0 || input->size > LINE_MAX_BYTES) {
		bh_loop_close(monitor->loop, watch);
		return;
	}
	bh_buf_commit(input, got);
	while (input->size > 0 && (end = memchr(input->data, '\n', input->size))) {
		*end = '\0';
		take_line(monitor, bh_buf_text(input));
		bh_buf_consume(input, end + 1 - input->data);
	}
}

int monitor_open(struct monitor *monitor, struct bh_loop *loop, int fd, struct bh_err *err)
{
	*monitor = (struct monitor){ .loop = loop, .socket = { fd, on_socket } };
	return bh_loop_add(loop, &monitor->socket, EPOLLIN, err);
}

static int conclude(struct monitor *monitor, struct bh_err *err)
{
	if (monitor->refusal.code == 0)
		return 0;
	*err = monitor->refusal;
	monitor->refusal.code = 0;
	return bh_err_result(err);
}

int monitor_call(struct monitor *monitor, const char *command, const char *arguments, int fd,
		 struct bh_err *err)
{
	bh_auto(bh_freep) char *line =
		bh_format("{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments);

	monitor->replies_due++;
	bh_send(monitor->socket.fd, line, strlen(line), &(struct bh_fds){ fd >= 0, { fd } }, 0);
	while (monitor->replies_due > 0)
		bh_loop_run_once(monitor->loop, BH_FOREVER);
	return conclude(monitor, err) < 0 ? bh_wrap(err, "%s", command) : 0;
}

int monitor_await_event(struct monitor *monitor, struct bh_err *err)
{
	while (monitor->awaited)
		bh_loop_run_once(monitor->loop, BH_FOREVER);
	return conclude(monitor, err);
}
