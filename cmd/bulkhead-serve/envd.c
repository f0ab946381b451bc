#include "envd.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "named/named.h"
#include "protocol/envd_frame.h"
#include "supervisor/client.h"

#define TIMEOUT_MS 30000
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

int envd_start(int dir_fd, struct bh_err *err)
{
	bh_auto(supervised_close) struct supervised starter = SUPERVISED_NONE;
	Sandbox__V1__ExecRequest request = SANDBOX__V1__EXEC_REQUEST__INIT;
	Sandbox__V1__ProcessRef started = SANDBOX__V1__PROCESS_REF__INIT;
	Agent__ProcessOptions options = AGENT__PROCESS_OPTIONS__INIT;
	Oci__Process process = OCI__PROCESS__INIT;
	Oci__User root = OCI__USER__INIT;

	process.args = (char *[]){ "bulkhead-envd" };
	process.env = (char *[]){ DEFAULT_PATH };
	process.n_args = process.n_env = 1;
	process.cwd = "/";
	process.user = &root;
	options.has_builtin = true;
	options.builtin = AGENT__BUILTIN__ENVD;
	request.id = NAMED_CONTAINER;
	request.process = &process;
	request.options = &options;
	request.has_timeout_ms = true;
	request.timeout_ms = TIMEOUT_MS;
	if (supervisor_exec(dir_fd, &request, &starter, err) < 0)
		return bh_err_result(err);
	started.number = starter.number;
	return supervisor_ask(dir_fd, "Wait", &started, TIMEOUT_MS, NULL, err);
}

static int dial(int dir_fd, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2, { -1, -1 } }, received = { 0 };
	uint8_t byte;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, errno, "make a socket");
	if (supervisor_call_sandbox(dir_fd, "DialEnvd", NULL, &(struct bh_fds){ 1, { pair.fd[1] } },
				    NULL, err) < 0)
		return bh_err_result(err);
	if (bh_receive(pair.fd[0], &byte, 1, &received, MSG_DONTWAIT) != 1 || received.count != 1)
		return bh_fail(err, EMFILE, "receive the connection to envd");
	return bh_take_fd(&received.fd[0]);
}

/* Returns whether an envd has answered. It hangs up when the command has ended. */
static int run_unread(int dir_fd, const Envd__Request *request, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(TIMEOUT_MS);
	bh_auto(bh_closep) int fd = dial(dir_fd, err);
	uint8_t byte;

	if (fd < 0)
		return fd;
	envd_send(fd, request, deadline_ms);
	if (bh_wait_fd(fd, POLLRDHUP, bh_left_ms(deadline_ms)) <= 0)
		return bh_refuse(err, ETIMEDOUT, "the sandbox's shell has not ended");
	return bh_receive(fd, &byte, 1, NULL, MSG_DONTWAIT) == 1;
}

int envd_rehearse(int dir_fd, const char *script, struct bh_err *err)
{
	char *args[] = { "-l", "-c", (char *)script ?: "true" };
	Envd__Request request = ENVD__REQUEST__INIT;
	Envd__Command command = ENVD__COMMAND__INIT;
	int answered;

	command.cmd = "/bin/bash";
	command.args = args + !script;
	command.n_args = bh_countof(args) - !script;
	request.kind = ENVD__REQUEST__KIND__START;
	request.command = &command;
	answered = run_unread(dir_fd, &request, err);
	if (answered == 0)
		answered = envd_start(dir_fd, err) ?: run_unread(dir_fd, &request, err);
	return bh_min(answered, 0);
}
