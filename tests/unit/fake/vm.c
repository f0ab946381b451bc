/* Stands in for lib/vm/vm.h. The VM's process is one that sleeps, so that a cgroup can hold it. */
#include "vm/vm.h"

#include <assert.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/namespace.h"
#include "fake/internal.h"
#include "jail/jail.h"

struct vm {
	pid_t pid;
	int namespace_fd, share_fd;
	struct bh_fds silent; /* our ends of sockets on which nothing ever arrives */
	uint64_t memory_bytes;
	bool may_fall_back, falling_back;
	struct bh_err end; /* once it has ended */
};

static struct vm *current;
static bool use_template;
static struct fs_write_back_status write_back;

bool script_is_over(void)
{
	return current && (current->end.code || current->falling_back);
}

/* Begins a call that the VM's process would serve. Needs the lock. */
static int begin(struct vm *vm, const char *call, struct bh_err *err)
{
	if (script_begin(call, NULL, NULL, err) < 0)
		return bh_err_result(err);
	return vm->end.code ? bh_refuse(err, EPIPE, "the VM has ended") : 0;
}

/* Serves a call that has no effect here. */
static int serve(struct vm *vm, const char *call, struct bh_err *err)
{
	bh_guard(&fake_lock);

	return begin(vm, call, err);
}

/* Needs the lock. */
static void end(struct vm *vm, const char *why)
{
	if (vm->end.code)
		return;
	bh_err_set(&vm->end, EIO, false, "%s", why);
	if (vm->pid)
		kill(vm->pid, SIGKILL);
	agent_fake_kill();
}

static void reap(struct vm *vm)
{
	if (vm->pid)
		waitpid(vm->pid, NULL, 0);
	vm->pid = 0;
}

static int make_share(void *argument, struct bh_err *err)
{
	struct vm *vm = argument;

	if (unshare(CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	vm->namespace_fd = open("/proc/thread-self/ns/mnt", O_RDONLY | O_CLOEXEC);
	return jail_enter_root(NULL, 0, &vm->share_fd, err);
}

static int begin_launch(struct vm *vm, struct bh_err *err)
{
	bh_guard(&fake_lock);

	assert(!current);
	current = vm;
	vm->may_fall_back = use_template;
	if (script_begin("vm_launch", NULL, NULL, err) < 0)
		return bh_err_result(err);
	errno = posix_spawnp(&vm->pid, "sleep", NULL, NULL, (char *[]){ "sleep", "infinity", NULL },
			     NULL);
	return errno ? bh_fail(err, errno, "run sleep") : 0;
}

int vm_launch(const struct vm_config *config, struct vm **out, struct bh_err *err)
{
	bh_auto(vm_freep) struct vm *vm = bh_new(struct vm);

	vm->namespace_fd = vm->share_fd = -1;
	vm->memory_bytes = config->memory_bytes;
	if (begin_launch(vm, err) < 0 ||
	    (config->adopt && config->adopt(config->context, vm->pid, err) < 0) ||
	    namespace_run(make_share, vm, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&vm);
	return 0;
}

/* Returns the host's end of a new pair of sockets. */
static int make_pair(int type, int *ours)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		abort();
	*ours = pair[1];
	return pair[0];
}

static void keep_silent(struct vm *vm, int fd)
{
	assert(vm->silent.count < BH_FDS_MAX);
	vm->silent.fd[vm->silent.count++] = fd;
}

int vm_connect_agent(struct vm *vm, struct bh_err *err)
{
	bh_guard(&fake_lock);
	int fd;

	if (script_begin(__func__, NULL, NULL, err) < 0)
		return bh_err_result(err);
	fd = agent_fake_start();
	if (vm->end.code) /* the first call finds that out */
		agent_fake_kill();
	return fd;
}

int vm_confirm(struct vm *vm, struct bh_err *err)
{
	bh_guard(&fake_lock);

	if (script_begin(__func__, NULL, NULL, err) < 0)
		return bh_err_result(err);
	vm->may_fall_back = false;
	return 0;
}

/* Unlike the real one, it does not keep the streams that were connected meanwhile. */
int vm_fall_back(struct vm *vm, struct bh_err *err)
{
	pthread_mutex_lock(&fake_lock);
	if (!vm->may_fall_back || vm->end.code) {
		pthread_mutex_unlock(&fake_lock);
		return bh_err_result(err);
	}
	vm->falling_back = true;
	agent_fake_kill();
	pthread_mutex_unlock(&fake_lock);
	agent_fake_join();

	bh_guard(&fake_lock);
	vm->may_fall_back = vm->falling_back = false;
	return begin(vm, __func__, err);
}

int vm_mount_namespace_fd(const struct vm *vm)
{
	return vm->namespace_fd;
}

int vm_share_fd(const struct vm *vm)
{
	return vm->share_fd;
}

int vm_connect(struct vm *vm, uint32_t host_port, uint32_t guest_port, bool retry,
	       struct bh_err *err)
{
	bh_guard(&fake_lock);
	int ours, theirs;

	if (begin(vm, __func__, err) < 0)
		return bh_err_result(err);
	theirs = make_pair(SOCK_STREAM, &ours);
	if (guest_port == AGENT__PORT__PORT_STDIO)
		fake_stream_add(host_port, ours);
	else
		keep_silent(vm, ours);
	return theirs;
}

int vm_connect_checked(struct vm *vm, uint32_t host_port, uint32_t guest_port, struct bh_err *err)
{
	return vm_connect(vm, host_port, guest_port, true, err);
}

static int add_listener(struct vm *vm, const char *call, struct bh_err *err)
{
	bh_guard(&fake_lock);
	int ours, theirs;

	if (begin(vm, call, err) < 0)
		return bh_err_result(err);
	theirs = make_pair(SOCK_SEQPACKET, &ours);
	keep_silent(vm, ours);
	return theirs;
}

int vm_listen(struct vm *vm, uint32_t host_port, struct bh_err *err)
{
	return add_listener(vm, __func__, err);
}

int vm_refusals(struct vm *vm, struct bh_err *err)
{
	return add_listener(vm, __func__, err);
}

int vm_bridge_requests(struct vm *vm, bool only_named, struct bh_err *err)
{
	return add_listener(vm, __func__, err);
}

int vm_protect(struct vm *vm, const Policy__Tree *tree, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_unprotect(struct vm *vm, const char *folder, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_set_owner(struct vm *vm, const struct fs_owner *owner, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_keep_journal(struct vm *vm, int fd, int contents_fd, uint64_t limit_bytes,
		    const struct bh_buf *paths, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_show_only_public(struct vm *vm, uint32_t tree, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_set_nic(struct vm *vm, unsigned slot, int tap_fd, int flows_fd, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_write_back_status(struct vm *vm, uint32_t container, int timeout_ms,
			 struct fs_write_back_status *out, struct bh_err *err)
{
	bh_guard(&fake_lock);

	if (begin(vm, __func__, err) < 0)
		return bh_err_result(err);
	*out = write_back;
	return 0;
}

int vm_add_vcpu(struct vm *vm, unsigned number, struct bh_err *err)
{
	bh_guard(&fake_lock);

	return begin(vm, __func__, err);
}

int vm_set_disk(struct vm *vm, const char *folder, char **names, size_t count, struct bh_err *err)
{
	return serve(vm, __func__, err);
}

int vm_grow_memory(struct vm *vm, uint64_t total_bytes, struct bh_err *err)
{
	bh_guard(&fake_lock);

	if (begin(vm, __func__, err) < 0)
		return bh_err_result(err);
	vm->memory_bytes = bh_max(vm->memory_bytes, total_bytes);
	return 0;
}

void vm_wait(struct vm *vm, struct bh_err *why)
{
	bh_guard(&fake_lock);

	while (!vm->end.code)
		fake_wait();
	reap(vm);
	bh_fds_close(&vm->silent);
	*why = vm->end;
}

void vm_log_tail(struct vm *vm, char *out, size_t size)
{
	snprintf(out, size, FAKE_KERNEL_LOG);
}

void vm_listen_for_notices(struct vm *vm, void (*listener)(void *context, const char *text),
			   void *context)
{
}

void vm_kill(struct vm *vm)
{
	bh_guard(&fake_lock);

	end(vm, "the VM was killed");
}

void vm_free(struct vm *vm)
{
	if (!vm)
		return;
	vm_kill(vm);
	agent_fake_join();

	bh_guard(&fake_lock);
	reap(vm);
	bh_fds_close(&vm->silent);
	bh_closep(&vm->namespace_fd);
	bh_closep(&vm->share_fd);
	free(bh_take(&current));
}

void fake_use_template(void)
{
	bh_guard(&fake_lock);

	use_template = true;
}

void fake_crash(const char *why)
{
	bh_guard(&fake_lock);

	end(current, why);
}

void fake_set_write_back(struct fs_write_back_status status)
{
	bh_guard(&fake_lock);

	write_back = status;
}

bool fake_is_running(void)
{
	bh_guard(&fake_lock);

	return current && !current->end.code;
}

void fake_await_end(void)
{
	bh_guard(&fake_lock);

	while (current && !current->end.code)
		fake_wait_for("the VM to end");
}

uint64_t fake_memory_bytes(void)
{
	bh_guard(&fake_lock);

	return current->memory_bytes;
}

void fake_vm_reset(void)
{
	use_template = false;
	write_back = (struct fs_write_back_status){ 0 };
}
