/* The `start` invocation, and the daemon that it leaves behind. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "address.h"
#include "base/log.h"
#include "base/spawn.h"
#include "json/json.h"
#include "protocol/supervisor.pb-c.h"
#include "shim.h"

/* CRI-O sends no Shutdown after a failed Create, and a caller may die before it sends anything. */
#define IDLE_MS 30000
#define LAST_EVENTS_MS 2000

struct daemon {
	struct shim shim;
	struct bh_loop *loop;
	struct bh_watch wake;
	struct bh_timer idle;
};

static const struct ttrpc_service services[] = {
	{ &task__task__descriptor, TASK_SERVICE_V2, service_methods, .threaded = true,
	  service_word_error },
	{ &task__task__descriptor, TASK_SERVICE_V3, service_methods, .threaded = true,
	  service_word_error },
	{ &supervisor__v1__supervisor__descriptor, NULL, observer_methods, .threaded = true },
};

void shim_close_if_idle(struct shim *shim)
{
	bh_guard(&shim->lock);

	if (shim->tasks || shim->closing)
		return;
	shim->closing = true;
	address_remove(shim->address); /* now: the caller may use the id again at once */
	eventfd_write(shim->wake_fd, 1);
}

static void woken(struct bh_watch *watch, uint32_t events)
{
	struct daemon *daemon = bh_container_of(watch, struct daemon, wake);
	bh_guard(&daemon->shim.lock);
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	if (daemon->shim.closing)
		bh_loop_quit(daemon->loop);
	else
		bh_timer_start(daemon->loop, &daemon->idle, IDLE_MS);
}

static void idled(struct bh_timer *timer)
{
	shim_close_if_idle(&bh_container_of(timer, struct daemon, idle)->shim);
}

static int serve(struct daemon *daemon, int listen_fd, struct bh_err *err)
{
	struct shim *shim = &daemon->shim;
	struct ttrpc_server *server;

	shim->wake_fd = eventfd(1, EFD_CLOEXEC);
	if (shim->wake_fd < 0)
		return bh_fail(err, errno, "make an eventfd");
	daemon->wake = (struct bh_watch){ .fd = shim->wake_fd, .ready = woken };
	daemon->idle.expired = idled;
	if (bh_loop_new(&daemon->loop, err) < 0 ||
	    bh_loop_add(daemon->loop, &daemon->wake, EPOLLIN, err) < 0 ||
	    publisher_new(shim->invocation, &shim->publisher, err) < 0)
		return bh_err_result(err);
	server = ttrpc_server_new(daemon->loop);
	for (size_t i = 0; i < bh_countof(services); i++)
		ttrpc_server_register(server, &services[i], shim);
	if (ttrpc_server_listen(server, listen_fd, err) < 0)
		return bh_err_result(err);
	bh_loop_run(daemon->loop);
	ttrpc_server_drain(server);
	publisher_flush(shim->publisher, LAST_EVENTS_MS);
	return 0;
}

/* The caller reads our output to its end. Its log is a FIFO that nobody reads while it restarts. */
static int leave_caller(const char *bundle, int listen_fd, struct bh_err *err)
{
	bh_auto(bh_freep) char *log_path = bh_format("%s/log", bundle);
	int log_fd = open(log_path, O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC);

	return bh_daemonize(log_fd < 0 ? BH_FD_NULL : log_fd, &listen_fd, 1, err);
}

static _Noreturn void run(const struct invocation *invocation, const char *address, int listen_fd)
{
	struct daemon daemon = { .shim = {
					 .invocation = invocation,
					 .address = address,
					 .lock = PTHREAD_MUTEX_INITIALIZER,
					 .changed = PTHREAD_COND_INITIALIZER,
				 } };
	struct bh_err err;

	if (leave_caller(invocation->bundle, listen_fd, &err) == 0 &&
	    serve(&daemon, listen_fd, &err) == 0)
		_exit(0);
	bh_error("serve %s: %s", invocation->id, err.text);
	address_remove(address);
	_exit(1);
}

/* With containerd's sched_core, all that we start shares a core's threads with nothing else. */
static int keep_cores_apart(struct bh_err *err)
{
	const char *wanted = getenv("SCHED_CORE");

	if (!wanted || !*wanted ||
	    prctl(PR_SCHED_CORE, PR_SCHED_CORE_CREATE, 0, PR_SCHED_CORE_SCOPE_THREAD, 0) == 0 ||
	    errno == ENODEV) /* each core has one thread */
		return 0;
	return bh_fail(err, errno,
		       "sched_core is set, which needs a kernel with CONFIG_SCHED_CORE");
}

/* Starts the daemon. The caller frees *address, even after a failure. */
static int launch(const struct invocation *invocation, char **address, struct bh_err *err)
{
	bh_auto(bh_closep) int listen_fd = -1;
	pid_t pid;

	if (keep_cores_apart(err) < 0)
		return bh_err_result(err);
	listen_fd = address_listen(invocation, address, err);
	if (listen_fd < 0)
		return listen_fd;
	if (address_save(invocation->bundle, *address, err) == 0) {
		pid = fork();
		if (pid == 0)
			run(invocation, *address, listen_fd);
		if (pid > 0)
			return 0;
		bh_err_set(err, errno, true, "start the shim");
	}
	address_remove(*address);
	return bh_err_result(err);
}

int invocation_start(const struct invocation *invocation, struct bh_err *err)
{
	bh_auto(bh_freep) char *spec_path = bh_format("%s/config.json", invocation->bundle);
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *address = NULL;
	const char *joined;
	int result;

	if (json_load(AT_FDCWD, spec_path, &oci__spec__descriptor, 0, &spec, err) < 0)
		return bh_err_result(err);
	joined = pod_joined_by(invocation, spec);
	address = joined ? NULL : pod_find_mate_address(invocation, spec);
	address = address ?: address_find(invocation, joined ?: invocation->id);
	if (!address && joined)
		return bh_refuse(err, ESRCH, "its pod's sandbox, %s, is not running", joined);
	bh_message_free(bh_take(&spec)); /* or the daemon would keep it for good */
	if ((address ? address_save(invocation->bundle, address, err)
		     : launch(invocation, &address, err)) < 0)
		return bh_err_result(err);

	/* A bare address is the one answer that every version of every caller understands. */
	result = bh_write_all(STDOUT_FILENO, address, strlen(address));
	return result < 0 ? bh_fail(err, -result, "print the address") : 0;
}
