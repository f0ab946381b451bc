#include "vm/vm.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "base/thread.h"
#include "protocol/agent.pb-c.h"
#include "protocol/fs_write_back.h"
#include "vm/fallback.h"
#include "vm/template/cache.h"

#define DYING_MS 2000 /* from a closed socket to the exit of its process */

#define DISK_FLUSH_TIMEOUT_MS 300000

#define MIN_DESCRIPTORS 256

/*
 * Refuses a low limit on descriptors. QEMU carries on when it runs out of them, with devices that
 * never answer.
 */
static int check_descriptor_limit(struct bh_err *err)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < MIN_DESCRIPTORS)
		return bh_refuse(err, EMFILE,
				 "a VM needs a limit of at least %d open files, not %d",
				 MIN_DESCRIPTORS, (int)files.rlim_max);
	return 0;
}

static int boot(const struct vm_config *config, struct vm **out, struct bh_err *err)
{
	return vm_spawn(config, NULL, out, err);
}

static int resume(const struct vm_config *config, struct template_files *files, struct vm **out,
		  struct bh_err *err)
{
	struct bh_err cause;
	bool failed = vm_spawn(config, files, out, &cause) < 0;

	if (failed && boot(config, out, err) < 0)
		return bh_err_result(err);
	(*out)->fallback = fallback_new(config, files);
	if (failed)
		fallback_note_boot((*out)->fallback, &cause);
	return 0;
}

int vm_launch(const struct vm_config *config, struct vm **out, struct bh_err *err)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;

	if (check_descriptor_limit(err) < 0)
		return bh_err_result(err);
	if (!config->template_dir)
		return boot(config, out, err);
	if (template_obtain(config, &files, err) == 0)
		return resume(config, &files, out, err);
	if (err->code == ETIME) /* a second boot would only double the wait */
		return bh_err_result(err);
	if (config->is_cancelled && config->is_cancelled(config->context))
		return bh_err_result(err);
	bh_warn("booting without a template: %s", err->text);
	return boot(config, out, err);
}

int vm_explain_failure(struct vm *vm, struct bh_err *err)
{
	struct bh_err why;
	char tail[1024];

	if (!reaper_wait(vm->reaper, DYING_MS, &why))
		return bh_err_result(err);
	vm_log_tail(vm, tail, sizeof(tail));
	return bh_refuse(err, why.code, "%s%s%s", why.text, *tail ? ": " : "", tail);
}

int vm_mount_namespace_fd(const struct vm *vm)
{
	return vm->mount_namespace_fd;
}

int vm_share_fd(const struct vm *vm)
{
	return vm->share_fd;
}

int vm_send(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
	    struct bh_err *err)
{
	ssize_t sent = bh_send(vm->control_fd, request, sizeof(*request), fds, 0);

	if (sent == -EAGAIN)
		return bh_refuse(err, ETIMEDOUT, "the VM takes no requests");
	if (sent == -EPIPE || sent == -ECONNRESET)
		return bh_refuse(err, EPIPE, "the VM has ended");
	return sent < 0 ? bh_fail(err, (int)-sent, "send a request to the VM") : 0;
}

int vm_deliver(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
	       int timeout_ms, struct bh_err *err)
{
	if (vm_send(vm, request, fds, err) < 0)
		return bh_err_result(err);
	if (request->serial == 0)
		return 0;
	return control_await_reply(vm->control_fd, request->serial, timeout_ms, NULL, err);
}

/*
 * Sends a request to a clone that may yet be replaced, and keeps a copy. A stream is held back,
 * since what a failing clone read from it would be lost.
 */
static int ask_unproven_clone(struct vm *vm, const struct control_request *request,
			      const struct bh_fds *fds, int timeout_ms, struct bh_err *err)
{
	if (request->type != CONTROL_CONNECT && vm_deliver(vm, request, fds, timeout_ms, err) < 0) {
		if (err->code != EPIPE && err->code != ETIMEDOUT)
			return bh_err_result(err);
		reaper_kill(vm->reaper);
	}
	return fallback_keep(vm, request, fds, err);
}

static int request_in_turn(struct vm *vm, struct control_request *request, const struct bh_fds *fds,
			   int timeout_ms, struct bh_err *err)
{
	bh_guard(&vm->call_lock);

	request->serial = timeout_ms ? ++vm->serial : 0;
	if (fallback_is_possible(vm))
		return ask_unproven_clone(vm, request, fds, timeout_ms, err);
	return vm_deliver(vm, request, fds, timeout_ms, err);
}

int vm_call(struct vm *vm, struct control_request *request, const struct bh_fds *fds,
	    int timeout_ms, struct bh_err *err)
{
	if (timeout_ms == 0 && !fallback_is_possible(vm))
		return vm_send(vm, request, fds, err);
	return request_in_turn(vm, request, fds, timeout_ms, err);
}

/* Returns one end of a new pair of sockets. */
static int make_socket(int type, struct bh_fds *theirs, struct bh_err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket for the VM");
	theirs->fd[theirs->count++] = pair[1];
	return pair[0];
}

/* Sends one end of a new pair of sockets with the request, and returns the other. */
static int request_socket(struct vm *vm, int type, struct control_request *request, bool wait,
			  struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds theirs = { 0 };
	bh_auto(bh_closep) int ours = make_socket(type, &theirs, err);

	if (ours < 0 || vm_call(vm, request, &theirs, wait ? VM_CALL_TIMEOUT_MS : 0, err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&ours);
}

int vm_connect_agent(struct vm *vm, struct bh_err *err)
{
	const struct control_request request = {
		.type = CONTROL_CONNECT,
		.host_port = vm->rpc_port,
		.guest_port = AGENT__PORT__PORT_RPC,
		.retry = true,
	};
	bh_auto(bh_fds_close) struct bh_fds theirs = { 0 };
	bh_auto(bh_closep) int ours = make_socket(SOCK_STREAM, &theirs, err);

	/* If the VM has ended, the first call finds that out. */
	if (ours < 0 || (vm_send(vm, &request, &theirs, err) < 0 && err->code != EPIPE))
		return bh_err_result(err);
	return bh_take_fd(&ours);
}

static int request_stream(struct vm *vm, uint32_t host_port, uint32_t guest_port, bool retry,
			  bool wait, struct bh_err *err)
{
	struct control_request request = {
		.type = CONTROL_CONNECT,
		.host_port = host_port,
		.guest_port = guest_port,
		.retry = retry,
	};

	return request_socket(vm, SOCK_STREAM, &request, wait, err);
}

int vm_connect(struct vm *vm, uint32_t host_port, uint32_t guest_port, bool retry,
	       struct bh_err *err)
{
	return request_stream(vm, host_port, guest_port, retry, false, err);
}

int vm_connect_checked(struct vm *vm, uint32_t host_port, uint32_t guest_port, struct bh_err *err)
{
	return request_stream(vm, host_port, guest_port, true, true, err);
}

int vm_listen(struct vm *vm, uint32_t host_port, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_LISTEN, .host_port = host_port };

	return request_socket(vm, SOCK_SEQPACKET, &request, true, err);
}

int vm_protect(struct vm *vm, const Policy__Tree *tree, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_PROTECT };
	bh_auto(bh_closep) int fd = memfd_create("patterns", MFD_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };

	bh_message_pack(tree, &packed);
	if (fd < 0 || pwrite(fd, packed.data, packed.size, 0) != (ssize_t)packed.size)
		return bh_fail(err, errno, "list the protected files");
	return vm_call(vm, &request, &(struct bh_fds){ 1, { fd } }, VM_CALL_TIMEOUT_MS, err);
}

int vm_unprotect(struct vm *vm, const char *folder, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_UNPROTECT };

	snprintf(request.folder, sizeof(request.folder), "%s", folder);
	return vm_call(vm, &request, NULL, VM_CALL_TIMEOUT_MS, err);
}

int vm_set_owner(struct vm *vm, const struct fs_owner *owner, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_SET_OWNER, .owner = *owner };

	return vm_call(vm, &request, NULL, VM_CALL_TIMEOUT_MS, err);
}

int vm_keep_journal(struct vm *vm, int fd, int contents_fd, uint64_t limit_bytes,
		    const struct bh_buf *paths, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_JOURNAL, .total_bytes = limit_bytes };
	bh_auto(bh_closep) int paths_fd = memfd_create("paths", MFD_CLOEXEC);

	if (paths_fd < 0 || pwrite(paths_fd, paths->data, paths->size, 0) != (ssize_t)paths->size)
		return bh_fail(err, errno, "list the recorded mounts");
	return vm_call(vm, &request, &(struct bh_fds){ 3, { fd, contents_fd, paths_fd } },
		       VM_CALL_TIMEOUT_MS, err);
}

int vm_show_only_public(struct vm *vm, uint32_t tree, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_ONLY_PUBLIC, .container = tree };

	return vm_call(vm, &request, NULL, VM_CALL_TIMEOUT_MS, err);
}

int vm_refusals(struct vm *vm, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_REFUSALS };

	return request_socket(vm, SOCK_SEQPACKET, &request, true, err);
}

int vm_bridge_requests(struct vm *vm, bool only_named, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_BRIDGE, .only_named = only_named };

	return request_socket(vm, SOCK_SEQPACKET, &request, true, err);
}

int vm_write_back_status(struct vm *vm, uint32_t container, int timeout_ms,
			 struct fs_write_back_status *out, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_WRITE_BACK, .container = container };
	bh_auto(bh_closep) int fd = request_socket(vm, SOCK_SEQPACKET, &request, false, err);
	struct fs_write_back_status status;

	if (fd < 0)
		return fd;
	if (bh_wait_fd(fd, POLLIN, timeout_ms) < 0)
		return bh_refuse(err, ETIMEDOUT, "the VM did not answer in %d ms", timeout_ms);
	if (bh_receive(fd, &status, sizeof(status), NULL, MSG_DONTWAIT) != sizeof(status))
		return bh_refuse(err, EPIPE, "the VM has ended");
	status.failures.code = bh_max(status.failures.code, 1);
	status.failures.path[sizeof(status.failures.path) - 1] = '\0';
	bh_defang(status.failures.path);
	*out = status;
	return 0;
}

int vm_set_nic(struct vm *vm, unsigned slot, int tap_fd, int flows_fd, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_SET_NIC, .slot = slot };

	return vm_call(vm, &request, &(struct bh_fds){ tap_fd >= 0 ? 2 : 0, { tap_fd, flows_fd } },
		       VM_CALL_TIMEOUT_MS, err);
}

int vm_set_disk(struct vm *vm, const char *folder, char **names, size_t count, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_SET_DISK };
	int timeout_ms = vm->disk_loans.count ? DISK_FLUSH_TIMEOUT_MS : VM_CALL_TIMEOUT_MS;
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };

	if (disk_lend(&vm->disk_loans, folder, names, count, &files, err) < 0 ||
	    vm_call(vm, &request, &files, timeout_ms, err) < 0)
		return bh_err_result(err);
	return disk_freeze_earlier_loans(&vm->disk_loans, err);
}

int vm_add_vcpu(struct vm *vm, unsigned number, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_ADD_VCPU, .slot = number };

	return vm_call(vm, &request, NULL, VM_CALL_TIMEOUT_MS, err);
}

int vm_grow_memory(struct vm *vm, uint64_t total_bytes, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_GROW_MEMORY,
					   .total_bytes = total_bytes };

	return vm_call(vm, &request, NULL, VM_CALL_TIMEOUT_MS, err);
}

int vm_save(struct vm *vm, const struct template_files *to, int timeout_ms, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_SAVE };

	return vm_call(vm, &request, &(struct bh_fds){ 2, { to->memory_fd, to->state_fd } },
		       timeout_ms, err);
}

int vm_list_pages(struct vm *vm, int fd, struct bh_err *err)
{
	struct control_request request = { .type = CONTROL_LIST_PAGES };

	return vm_call(vm, &request, &(struct bh_fds){ 1, { fd } }, VM_CALL_TIMEOUT_MS, err);
}

void vm_wait(struct vm *vm, struct bh_err *why)
{
	if (vm->fallback)
		fallback_await(vm);
	reaper_wait(vm->reaper, BH_FOREVER, why);
}

void vm_listen_for_notices(struct vm *vm, void (*listener)(void *context, const char *text),
			   void *context)
{
	console_listen(reaper_console(vm->reaper), listener, context);
}

void vm_log_tail(struct vm *vm, char *out, size_t size)
{
	console_tail(reaper_console(vm->reaper), out, size);
}

void vm_kill(struct vm *vm)
{
	if (vm->fallback)
		fallback_cancel(vm);
	reaper_kill(vm->reaper);
}

void vm_free(struct vm *vm)
{
	if (!vm)
		return;
	working_set_join(vm);
	reaper_free(vm->reaper);
	fallback_free(vm->fallback);
	bh_closep(&vm->control_fd);
	bh_closep(&vm->mount_namespace_fd);
	bh_closep(&vm->share_fd);
	vm_layers_free(&vm->layers);
	disk_loans_close(&vm->disk_loans);
	free(vm);
}
