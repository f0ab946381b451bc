/* Opens snapshots that are whole, damaged, or from elsewhere. */
#include "unit.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/file_io.h"
#include "vm/arch.h"
#include "vm/snapshot/file.h"
#include "vm/snapshot/layer.h"

#define LAYER_BYTES (300 * BH_KIB) /* more than one chunk */
#define VERSION_OFFSET 16

static char folder[64];
static int dir_fd;
static struct vm_layer layer;
static Snapshot__Machine machine;
static struct bh_err err;

static int set_up(void **unused)
{
	bh_auto(bh_closep) int stream_fd = memfd_create("pages", MFD_CLOEXEC);

	strcpy(folder, "/tmp/snapshot-XXXXXX");
	dir_fd = open(mkdtemp(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	assert_int_equal(bh_write_at(stream_fd, "end", 3, LAYER_BYTES - 3, &err), 0);
	assert_int_equal(vm_layer_receive(stream_fd, LAYER_BYTES, dir_fd, &layer, &err), 0);
	snapshot__machine__init(&machine);
	machine.engine = "kvm";
	machine.vcpus = machine.vcpus_max = 1;
	machine.memory_bytes = machine.memory_max_bytes = 128 * BH_MIB;
	machine.processor_model = vm_arch_processor_model();
	machine.agent_protocol = AGENT_PROTOCOL_VERSION;
	machine.n_layers = 1;
	machine.layers = &layer.about;
	return 0;
}

static int tear_down(void **unused)
{
	vm_layer_close(&layer);
	close(dir_fd);
	return bh_remove_tree(AT_FDCWD, folder, &err);
}

static int open_bytes(const struct bh_buf *bytes, enum vm_engine engine)
{
	bh_auto(vm_snapshot_freep) struct vm_snapshot *snapshot = NULL;

	assert_int_equal(bh_replace_file(dir_fd, "machine", bytes->data, bytes->size, 0600, &err),
			 0);
	return vm_snapshot_open(dir_fd, "machine", &snapshot, &err)
		       ?: vm_snapshot_check_host(snapshot, engine, &err);
}

static int open_on(enum vm_engine engine)
{
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	machine_file_encode(&machine, &bytes);
	return open_bytes(&bytes, engine);
}

static void write_to_layer(char byte)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, layer.about->file, O_WRONLY | O_CLOEXEC);

	assert_int_equal(pwrite(fd, &byte, 1, 4096), 1);
}

static void damage_to_any_byte_of_the_machine_file_is_refused(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	machine_file_encode(&machine, &bytes);
	assert_int_equal(open_bytes(&bytes, VM_ENGINE_KVM), 0);
	for (size_t i = 0; i < bytes.size; i++) {
		bytes.data[i] ^= 1;
		assert_true(open_bytes(&bytes, VM_ENGINE_KVM) < 0);
		bytes.data[i] ^= 1;
		assert_int_equal(open_bytes(&(struct bh_buf){ bytes.data, i }, VM_ENGINE_KVM),
				 -EBADMSG);
	}
	bytes.data[VERSION_OFFSET]++;
	assert_int_equal(open_bytes(&bytes, VM_ENGINE_KVM), -ENOTSUP);
	assert_contains(err.text, "format 2");
}

static void a_layer_that_was_written_to_cut_short_or_removed_is_refused(void **unused)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, layer.about->file, O_WRONLY | O_CLOEXEC);

	write_to_layer(1);
	assert_int_equal(open_on(VM_ENGINE_KVM), -EBADMSG);
	assert_contains(err.text, "is damaged");
	assert_int_equal(ftruncate(fd, 4096), 0);
	assert_int_equal(open_on(VM_ENGINE_KVM), -EBADMSG);
	unlinkat(dir_fd, layer.about->file, 0);
	assert_int_equal(open_on(VM_ENGINE_KVM), -EBADMSG);
	assert_contains(err.text, "is missing");
}

/* Damage beneath an intact seal goes unseen, which shows that the layer was not read. */
static void a_layer_whose_seal_is_broken_is_read_once_and_sealed_again(void **unused)
{
	struct stat sealed;

	write_to_layer(0);
	assert_int_equal(open_on(VM_ENGINE_KVM), 0);
	assert_int_equal(fstat(layer.fd, &sealed), 0);
	write_to_layer(1);
	assert_int_equal(futimens(layer.fd, (struct timespec[]){ sealed.st_atim, sealed.st_mtim }),
			 0);
	assert_int_equal(open_on(VM_ENGINE_KVM), 0);
}

static void a_stream_that_ends_early_leaves_no_layer(void **unused)
{
	bh_auto(bh_closep) int stream_fd = memfd_create("pages", MFD_CLOEXEC);
	bh_auto(bh_close_dirp) DIR *dir = NULL;
	struct vm_layer other;

	assert_int_equal(vm_layer_receive(stream_fd, 4096, dir_fd, &other, &err), -EPIPE);
	dir = bh_open_dir(dir_fd, ".");
	assert_string_equal(bh_next_entry(dir)->d_name, layer.about->file);
	assert_null(bh_next_entry(dir));
}

static void another_engine_cpu_or_release_is_refused_with_the_reason(void **unused)
{
	assert_int_equal(open_on(VM_ENGINE_QEMU_TCG), -ENOTSUP);
	assert_contains(err.text, "saved on the kvm engine, and this is qemu-tcg");
	machine.processor_model++;
	assert_int_equal(open_on(VM_ENGINE_KVM), -ENOTSUP);
	assert_contains(err.text, "CPU of model");
	machine.agent_protocol++;
	assert_int_equal(open_on(VM_ENGINE_KVM), -ENOTSUP);
	assert_contains(err.text, "later release");
}

static void a_name_can_reach_neither_another_folder_nor_an_option_of_qemu(void **unused)
{
	Snapshot__Layer outside = *layer.about;

	machine.board = "pc-q35-7.2,firmware=x";
	assert_int_equal(open_on(VM_ENGINE_KVM), -EBADMSG);
	machine.board = "pc-q35-7.2";
	assert_int_equal(open_on(VM_ENGINE_KVM), 0);
	outside.file = "../memory";
	machine.layers = &(Snapshot__Layer *){ &outside };
	assert_int_equal(open_on(VM_ENGINE_KVM), -EBADMSG);
	assert_contains(err.text, "machine file");
}

#define snapshot_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		snapshot_test(damage_to_any_byte_of_the_machine_file_is_refused),
		snapshot_test(a_layer_that_was_written_to_cut_short_or_removed_is_refused),
		snapshot_test(a_layer_whose_seal_is_broken_is_read_once_and_sealed_again),
		snapshot_test(a_stream_that_ends_early_leaves_no_layer),
		snapshot_test(another_engine_cpu_or_release_is_refused_with_the_reason),
		snapshot_test(a_name_can_reach_neither_another_folder_nor_an_option_of_qemu),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
