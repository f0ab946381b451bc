#include "supervisor/fixture.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/process.h"
#include "base/spawn.h"
#include "oci/spec.h"
#include "protocol/supervisor_launch.h"
#include "supervisor.h"

struct bh_err err;
int dir_fd;

static struct job *supervising;
static int listener_fd, caller_pidfd, supervisors_pidfd;

static int supervise(void *unused, struct bh_err *e)
{
	return supervisor_run(listener_fd, supervisors_pidfd, false, e);
}

static void spawn_caller(void)
{
	const struct bh_program program = {
		.path = "/bin/sleep",
		.argv = (char *[]){ "sleep", "infinity", NULL },
		.fds = (int[]){ BH_FD_NULL, BH_FD_NULL, BH_FD_NULL },
		.fd_count = 3,
	};

	assert_works(bh_spawn_program(&program, &caller_pidfd, &err));
	supervisors_pidfd = fcntl(caller_pidfd, F_DUPFD_CLOEXEC, 0);
}

int set_up(void **unused)
{
	const struct sockaddr_un address = { AF_UNIX, FOLDER "/" SUPERVISOR_SOCKET_NAME };
	bh_auto(state_freep) struct state *state = NULL;

	host_begin();
	assert_works(state_create(host_path("state"), "c1", &state, &err));
	dir_fd = open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	assert_int_equal(bind(listener_fd, (const struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(listen(listener_fd, SOMAXCONN), 0);
	spawn_caller();
	supervising = job_start(supervise, NULL);
	return 0;
}

int tear_down(void **unused)
{
	fake_reset();
	release_test();
	assert_works(supervisor_stop(dir_fd, &err));
	await_supervisor_end();
	kill_caller();
	bh_process_reap(caller_pidfd);
	close(caller_pidfd);
	close(dir_fd);
	host_end();
	return 0;
}

void start_over(void)
{
	tear_down(NULL);
	set_up(NULL);
}

void kill_caller(void)
{
	bh_process_signal(caller_pidfd, SIGKILL);
	bh_process_await(caller_pidfd, PATIENCE_MS);
}

bool supervisor_is_running(void)
{
	return !supervising->done;
}

void await_supervisor_end(void)
{
	assert_job_works(supervising);
}

char *config_json(const char *bundle, const char *more)
{
	bh_auto(bh_closep) int fd = open(bundle, O_PATH | O_CLOEXEC);
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *json = NULL;

	assert_works(oci_spec_load(fd, &spec, &err));
	json = json_encode(spec, 0);
	return host_format("{'id': 'c1', 'dir': '%s', 'spec': %s%s%s}", host_path(FOLDER), json,
			   more ? ", " : "", more ?: "");
}
