/* Opens a snapshot, and launches a VM from it. */
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/file_io.h"
#include "base/message.h"
#include "vm/arch.h"
#include "vm/instance.h"
#include "vm/snapshot/file.h"
#include "vm/snapshot/layer.h"

static int read_machine(struct vm_snapshot *snapshot, const char *name, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	if (bh_read_file(snapshot->dir_fd, name, MACHINE_FILE_BYTES_MAX, &bytes, err) < 0)
		return err->code == ENOENT || err->code == EFBIG
			       ? bh_refuse(err, EBADMSG, "its machine file is missing or damaged")
			       : bh_err_result(err);
	if (machine_file_decode(&bytes, &snapshot->machine, err) < 0)
		return bh_err_result(err);
	if (vm_engine_parse(snapshot->machine->engine, &snapshot->engine, err) < 0)
		return bh_refuse(err, ENOTSUP,
				 "it was made on the engine %s, which this release lacks",
				 snapshot->machine->engine);
	if (snapshot->machine->agent_protocol > AGENT_PROTOCOL_VERSION)
		return bh_refuse(err, ENOTSUP, "its guest agent is from a later release");
	return 0;
}

int vm_snapshot_open(int dir_fd, const char *machine_file, struct vm_snapshot **out,
		     struct bh_err *err)
{
	bh_auto(vm_snapshot_freep) struct vm_snapshot *snapshot = bh_new(struct vm_snapshot);
	struct vm_layers *layers = &snapshot->layers;

	snapshot->dir_fd = fcntl(dir_fd, F_DUPFD_CLOEXEC, 0);
	if (snapshot->dir_fd < 0)
		return bh_fail(err, errno, "open its folder");
	if (read_machine(snapshot, machine_file, err) < 0)
		return bh_err_result(err);
	for (; layers->count < snapshot->machine->n_layers; layers->count++)
		if (vm_layer_open(dir_fd, snapshot->machine->layers[layers->count],
				  &layers->items[layers->count], err) < 0)
			return bh_err_result(err);
	*out = bh_take(&snapshot);
	return 0;
}

void vm_snapshot_free(struct vm_snapshot *snapshot)
{
	if (!snapshot)
		return;
	vm_layers_free(&snapshot->layers);
	bh_message_free(snapshot->machine);
	bh_closep(&snapshot->dir_fd);
	free(snapshot);
}

/* The kvm engine goes on to compare the processor's features, as the machine is built. */
int vm_snapshot_check_host(const struct vm_snapshot *snapshot, enum vm_engine engine,
			   struct bh_err *err)
{
	if (snapshot->engine != engine)
		return bh_refuse(
			err, ENOTSUP,
			"it was saved on the %s engine, and this is %s: pass --engine %s if this host has that",
			vm_engine_name(snapshot->engine), vm_engine_name(engine),
			vm_engine_name(snapshot->engine));
	if (snapshot->machine->processor_model != vm_arch_processor_model())
		return bh_refuse(err, ENOTSUP,
				 "it was saved on a CPU of model %#x, and this host's is %#x",
				 snapshot->machine->processor_model, vm_arch_processor_model());
	return 0;
}

int vm_snapshot_lend(const struct vm_snapshot *snapshot, struct launch *launch, struct bh_err *err)
{
	const ProtobufCBinaryData *state = &snapshot->machine->state;
	int fd = launch->fds[LAUNCH_SNAPSHOT] = memfd_create("snapshot", MFD_CLOEXEC);
	bh_auto(bh_fds_close) struct bh_fds lent = { 0 };

	if (fd < 0)
		return bh_fail(err, errno, "pass on the machine's state");
	if (bh_write_at(fd, state->data, state->len, 0, err) < 0 ||
	    vm_layer_lend(snapshot->dir_fd, snapshot->layers.items, snapshot->layers.count, &lent,
			  err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < lent.count; i++)
		launch->fds[LAUNCH_FIRST_LAYER + i] = bh_take_fd(&lent.fd[i]);
	working_set_lend(snapshot, launch);
	return 0;
}

/* Only a VM that maps the layers can leave them out of its next snapshot. */
static int inherit_layers(struct vm *vm, const struct vm_layers *layers, struct bh_err *err)
{
	if (vm->config.engine != VM_ENGINE_KVM || vm->config.private_pages)
		return 0;
	for (size_t i = 0; i < layers->count; i++, vm->layers.count++)
		if (vm_layer_copy(&layers->items[i], &vm->layers.items[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

int vm_restore(const struct vm_config *config, const struct vm_snapshot *snapshot, struct vm **out,
	       struct bh_err *err)
{
	const Snapshot__Machine *machine = snapshot->machine;
	bh_auto(vm_freep) struct vm *vm = NULL;
	struct vm_config sized = *config;

	sized.savable = true;
	sized.vcpus = machine->vcpus;
	sized.vcpus_max = machine->vcpus_max;
	sized.memory_bytes = machine->memory_bytes;
	sized.memory_max_bytes = machine->memory_max_bytes;
	if (vm_snapshot_check_host(snapshot, config->engine, err) < 0 ||
	    vm_spawn_restored(&sized, snapshot, &vm, err) < 0 ||
	    inherit_layers(vm, &snapshot->layers, err) < 0)
		return bh_err_result(err);
	vm->agent_protocol = machine->agent_protocol;
	if (!config->private_pages)
		working_set_prepare(vm, snapshot);
	*out = bh_take(&vm);
	return 0;
}

int vm_load_devices(struct vm *vm, struct bh_err *err)
{
	if (vm_call(vm, &(struct control_request){ CONTROL_LOAD_DEVICES }, NULL, VM_CALL_TIMEOUT_MS,
		    err) < 0)
		return err->code == EPIPE ? vm_explain_failure(vm, err) : bh_err_result(err);
	return 0;
}
