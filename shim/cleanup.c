/*
 * The `delete` invocation. containerd runs it after a shim's death, after it has given up on one
 * that lives, and after every ordinary end too. It allows five seconds.
 */
#include <signal.h>

#include "address.h"
#include "rootfs.h"
#include "shim.h"

#define DISMISS_MS 2500

/* A shim that lives would keep the task, and so itself, for good. */
static void dismiss(int fd, const char *id)
{
	bh_auto(ttrpc_client_freep) struct ttrpc_client *client = ttrpc_client_new(fd);
	ProtobufCServiceDescriptor service = task__task__descriptor;
	Task__TaskRef task = TASK__TASK_REF__INIT;
	struct ttrpc_request request = { &service, "Dismiss", &task, .timeout_ms = DISMISS_MS };
	struct bh_err ignored;

	service.name = TASK_SERVICE_V2;
	task.id = (char *)id;
	ttrpc_call(client, &request, NULL, &ignored);
}

static void part_with_shim(const struct invocation *invocation, bool has_task)
{
	bh_auto(bh_freep) char *address = NULL;
	bh_auto(bh_closep) int fd = -1;
	struct bh_err err;

	if (address_load(invocation->bundle, &address, &err) < 0)
		return;
	fd = address_connect(address, &err);
	if (fd == -ECONNREFUSED)
		address_remove(address);
	else if (fd >= 0 && has_task)
		dismiss(bh_take_fd(&fd), invocation->id);
}

static int print_reply(const struct state *state, struct bh_err *err)
{
	Task__DeleteReply reply = TASK__DELETE_REPLY__INIT;
	Task__Timestamp now = protocol_now();
	ProtobufCBinaryData packed;
	int result;

	reply.pid = state && state->record->standin ? state->record->standin->pid : 0;
	reply.exit_status = 128 + SIGKILL;
	reply.exited_at = &now;
	packed = wire_pack(&reply);
	result = bh_write_all(STDOUT_FILENO, packed.data, packed.len);
	free(packed.data);
	return result < 0 ? bh_fail(err, -result, "print the reply") : 0;
}

int invocation_delete(const struct invocation *invocation, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = task_state_root(invocation->bundle);
	bh_auto(state_freep) struct state *state = NULL;
	struct bh_err later;
	int result = state_load(root, invocation->id, &state, err);

	part_with_shim(invocation, result != -ENOENT);
	if (state)
		result = state_destroy(state, err);
	else if (result == -ENOENT)
		result = state_discard(root, invocation->id, err);
	if (rootfs_unmount(invocation->bundle, result < 0 ? &later : err) < 0 || result < 0)
		return bh_err_result(err);
	return print_reply(state, err);
}
