/* Takes a snapshot from a VM. The VM may be compromised, so it gets no file that it could write. */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/message.h"
#include "base/thread.h"
#include "vm/arch.h"
#include "vm/instance.h"
#include "vm/snapshot/file.h"
#include "vm/snapshot/layer.h"

#define PAUSE_TIMEOUT_MS 300000 /* the disk's requests have to end first */
#define PIPE_BYTES BH_MIB

struct saving {
	struct vm *vm;
	int dir_fd;
	uint32_t linked, lost; /* bits for the VM's layers: those that we linked, or could not */
	struct control_snapshot header;
	struct bh_buf state;
	struct vm_layers layers; /* of the snapshot */
	char *machine_file, *working_set_file;
};

static int refuse_unsavable(struct bh_err *err)
{
	return bh_refuse(err, ENOTSUP, "this VM was not started as one that can be saved");
}

int vm_pause(struct vm *vm, struct bh_err *err)
{
	if (!vm->config.savable)
		return refuse_unsavable(err);
	working_set_end(vm);
	return vm_call(vm, &(struct control_request){ CONTROL_PAUSE }, NULL, PAUSE_TIMEOUT_MS, err);
}

int vm_resume(struct vm *vm, struct bh_err *err)
{
	if (vm_call(vm, &(struct control_request){ CONTROL_RESUME }, NULL, PAUSE_TIMEOUT_MS, err) <
	    0)
		return err->code == EPIPE ? vm_explain_failure(vm, err) : bh_err_result(err);
	return 0;
}

void vm_snapshot_files_free(struct vm_snapshot_files *files)
{
	while (files->count > 0)
		free(files->names[--files->count]);
	free(bh_take(&files->names));
}

/* A layer whose last name has been removed cannot be linked, so the VM sends its pages again. */
static void link_layers(struct saving *saving)
{
	const struct vm_layers *layers = &saving->vm->layers;

	for (size_t i = 0; i < layers->count; i++) {
		bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", layers->items[i].fd);

		if (linkat(AT_FDCWD, path, saving->dir_fd, layers->items[i].about->file,
			   AT_SYMLINK_FOLLOW) == 0)
			saving->linked |= 1u << i;
		else if (errno != EEXIST)
			saving->lost |= 1u << i;
	}
}

static void unlink_layers(struct saving *saving, uint32_t unwanted)
{
	const struct vm_layers *layers = &saving->vm->layers;

	for (size_t i = 0; i < layers->count; i++)
		if ((saving->linked & unwanted) >> i & 1)
			unlinkat(saving->dir_fd, layers->items[i].about->file, 0);
}

static int check_header(const struct saving *saving, struct bh_err *err)
{
	const struct control_snapshot *header = &saving->header;
	const struct vm *vm = saving->vm;

	if (header->state_bytes > CONTROL_STATE_BYTES_MAX || header->layer_bytes % VM_PAGE_BYTES ||
	    header->layer_bytes > vm->config.memory_max_bytes + VM_MEMORY_SECTION_BYTES ||
	    header->kept_layers >> vm->layers.count || header->kept_layers & saving->lost ||
	    __builtin_popcount(header->kept_layers) >= VM_LAYERS_MAX ||
	    header->board[sizeof(header->board) - 1] ||
	    (header->board[0] && !machine_file_is_board(header->board)))
		return bh_refuse_as(err, BH_ERR_GUEST_FAILED, EPROTO,
				    "the VM sent a snapshot that makes no sense");
	return 0;
}

static int receive(struct saving *saving, int stream_fd, struct bh_err *err)
{
	struct control_snapshot *header = &saving->header;
	const struct vm_layers *old = &saving->vm->layers;
	struct vm_layers *layers = &saving->layers;

	if (vm_layer_read_stream(stream_fd, header, sizeof(*header), err) < 0 ||
	    check_header(saving, err) < 0 ||
	    vm_layer_read_stream(stream_fd, bh_buf_reserve(&saving->state, header->state_bytes),
				 header->state_bytes, err) < 0)
		return bh_err_result(err);
	bh_buf_commit(&saving->state, header->state_bytes);
	for (size_t i = 0; i < old->count; i++) {
		if (!(header->kept_layers >> i & 1))
			continue;
		if (vm_layer_copy(&old->items[i], &layers->items[layers->count], err) < 0)
			return bh_err_result(err);
		layers->count++;
	}
	return vm_layer_receive(stream_fd, header->layer_bytes, saving->dir_fd,
				&layers->items[layers->count], err);
}

/* If the stream was cut short, the VM's reply says why. */
static int fetch(struct saving *saving, struct bh_err *err)
{
	struct vm *vm = saving->vm;
	bh_guard(&vm->call_lock);
	struct control_request request = { CONTROL_SNAPSHOT, ++vm->serial,
					   .lost_layers = saving->lost };
	bh_auto(bh_closep) int stream_fd = -1;
	struct bh_err refusal;
	int ends[2], result;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "create a pipe for the guest's memory");
	stream_fd = ends[0];
	fcntl(stream_fd, F_SETPIPE_SZ, PIPE_BYTES);
	result = vm_send(vm, &request, &(struct bh_fds){ 1, { ends[1] } }, err);
	close(ends[1]);
	result = result ?: receive(saving, stream_fd, err);
	saving->layers.count += result == 0;
	if (result == -EPIPE && control_await_reply(vm->control_fd, request.serial,
						    VM_CALL_TIMEOUT_MS, NULL, &refusal) < 0)
		*err = refusal;
	return result < 0 ? bh_err_result(err) : 0;
}

static int create_working_set(struct saving *saving, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	if (saving->vm->config.engine != VM_ENGINE_KVM)
		return 0;
	fd = snapshot_create_file(saving->dir_fd, "working-set", &saving->working_set_file, err);
	return fd < 0 ? fd : 0;
}

static int write_machine_file(struct saving *saving, const struct bh_buf *owner, struct bh_err *err)
{
	const struct vm_config *config = &saving->vm->config;
	Snapshot__Machine machine = SNAPSHOT__MACHINE__INIT;
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };
	Snapshot__Layer *layers[VM_LAYERS_MAX];
	bh_auto(bh_closep) int fd = -1;
	int result;

	machine.engine = (char *)vm_engine_name(config->engine);
	machine.vcpus = config->vcpus;
	machine.vcpus_max = bh_max(config->vcpus_max, config->vcpus);
	machine.memory_bytes = config->memory_bytes;
	machine.memory_max_bytes = config->memory_max_bytes;
	machine.processor_model = vm_arch_processor_model();
	machine.agent_protocol = saving->vm->agent_protocol;
	machine.board = saving->header.board[0] ? saving->header.board : NULL;
	for (machine.layers = layers; machine.n_layers < saving->layers.count; machine.n_layers++)
		layers[machine.n_layers] = saving->layers.items[machine.n_layers].about;
	machine.working_set = saving->working_set_file;
	machine.state = (ProtobufCBinaryData){ saving->state.size, saving->state.data };
	machine.owner = (ProtobufCBinaryData){ owner->size, owner->data };
	machine_file_encode(&machine, &bytes);
	if (bytes.size > MACHINE_FILE_BYTES_MAX)
		return bh_refuse(err, EFBIG, "the machine's state is too large to be saved");
	fd = snapshot_create_file(saving->dir_fd, "machine", &saving->machine_file, err);
	if (fd < 0)
		return fd;
	result = bh_write_all(fd, bytes.data, bytes.size);
	return result < 0 ? bh_fail(err, -result, "store the machine's state") : 0;
}

static const char *newest_layer(const struct saving *saving)
{
	return saving->layers.items[saving->layers.count - 1].about->file;
}

/* If the VM's answer is lost, nobody knows which layers it has, so it must not be saved again. */
static int map_new_layer(struct saving *saving, struct bh_err *err)
{
	struct control_request request = { CONTROL_MAP_LAYER };
	bh_auto(bh_fds_close) struct bh_fds lent = { 0 };
	struct vm *vm = saving->vm;
	struct vm_layers old;

	if (vm->config.engine != VM_ENGINE_KVM || vm->config.private_pages)
		return 0;
	if (vm_layer_lend(saving->dir_fd, &saving->layers.items[saving->layers.count - 1], 1, &lent,
			  err) < 0)
		return bh_err_result(err);
	if (vm_call(vm, &request, &lent, PAUSE_TIMEOUT_MS, err) < 0) {
		if (err->code == ETIMEDOUT)
			vm_kill(vm);
		return bh_err_result(err);
	}
	old = vm->layers;
	vm->layers = saving->layers;
	saving->layers = old;
	return 0;
}

bool vm_snapshot_retains(const struct vm *vm, const char *file)
{
	for (size_t i = 0; i < vm->layers.count; i++)
		if (bh_streq(vm->layers.items[i].about->file, file))
			return true;
	return false;
}

static void saving_free(struct saving *saving)
{
	bh_buf_free(&saving->state);
	vm_layers_free(&saving->layers);
	free(saving->machine_file);
	free(saving->working_set_file);
}

int vm_snapshot_save(struct vm *vm, int dir_fd, const struct bh_buf *owner,
		     struct vm_snapshot_files *out, struct bh_err *err)
{
	bh_auto(saving_free) struct saving saving = { vm, dir_fd };
	struct bh_err unmapped;
	bool fetched;

	if (!vm->config.savable)
		return refuse_unsavable(err);
	link_layers(&saving);
	fetched = fetch(&saving, err) == 0;
	if (!fetched || create_working_set(&saving, err) < 0 ||
	    write_machine_file(&saving, owner, err) < 0) {
		unlink_layers(&saving, UINT32_MAX);
		if (fetched)
			unlinkat(dir_fd, newest_layer(&saving), 0);
		if (saving.working_set_file)
			unlinkat(dir_fd, saving.working_set_file, 0);
		if (saving.machine_file)
			unlinkat(dir_fd, saving.machine_file, 0);
		return bh_wrap(err, "save the guest");
	}
	unlink_layers(&saving, ~saving.header.kept_layers);
	bh_strings_add(&out->names, &out->count, saving.machine_file);
	for (size_t i = 0; i < saving.layers.count; i++)
		bh_strings_add(&out->names, &out->count, saving.layers.items[i].about->file);
	if (saving.working_set_file)
		bh_strings_add(&out->names, &out->count, saving.working_set_file);
	if (map_new_layer(&saving, &unmapped) < 0)
		bh_info("the next snapshot will write these pages again: %s", unmapped.text);
	return 0;
}
