/* A sandbox's files as version 1 stored them, in miniature. Those in tests/data/v1 never change. */
#include "unit.h"

#include "base/file.h"
#include "base/message.h"
#include "disk/stack.h"
#include "store/record.h"
#include "vm/snapshot/file.h"

static struct bh_err err;
static Store__Record *record;
static int dir_fd;

static int load_record(void **unused)
{
	if (chdir(getenv("TEST_DATA") ?: "tests/data") < 0)
		return -1;
	dir_fd = open("v1/sandbox", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return store_record_load(dir_fd, &record, &err);
}

static int free_record(void **unused)
{
	bh_message_free(record);
	return close(dir_fd);
}

static void a_record_keeps_its_rules_and_defaults(void **unused)
{
	assert_string_equal(record->source, "busybox");
	assert_string_equal(record->defaults->env[1], "A=b");
	assert_string_equal(record->defaults->user, "7");
	assert_string_equal(record->sandbox->policy->allow[0], "kept.test");
	assert_int_equal(record->sandbox->policy->limits->memory_mib, 256);
	assert_string_equal(record->sandbox->publish[0], "8080:80");
	assert_string_equal(record->sandbox->labels[0]->value, "a");
}

/* The base has three blocks of 'b'. The top has discarded the second, and written the third. */
static void a_disk_reads_as_it_was_written(void **unused)
{
	const struct disk_stack stack = { dir_fd, record->disk->layers, record->disk->n_layers };
	static char found[4 * LAYER_BLOCK_BYTES];
	struct iovec part = { found, sizeof(found) };
	bh_auto(disk_freep) struct disk *disk = NULL;
	struct bh_fds files;

	assert_works(disk_stack_check(&stack, &err));
	assert_works(disk_stack_open_files(&stack, &files, &err));
	assert_works(disk_open(&files, &disk, &err));
	assert_works(disk_read(disk, 0, &(struct iov_span){ &part, 1, sizeof(found) }, &err));
	for (size_t i = 0; i < sizeof(found); i++)
		assert_int_equal(found[i], "b\0t"[i / LAYER_BLOCK_BYTES]);
}

static void a_machine_file_passes_its_checks(void **unused)
{
	bh_auto(bh_message_freep) Snapshot__Machine *machine = NULL;
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	assert_works(bh_read_file(dir_fd, record->memory->files[0], BH_MIB, &bytes, &err));
	assert_works(machine_file_decode(&bytes, &machine, &err));
	assert_string_equal(machine->engine, "kvm");
	assert_int_equal(machine->memory_bytes, 128 * BH_MIB);
	assert_string_equal(machine->layers[0]->file, "memory-0");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_record_keeps_its_rules_and_defaults),
		cmocka_unit_test(a_disk_reads_as_it_was_written),
		cmocka_unit_test(a_machine_file_passes_its_checks),
	};

	return cmocka_run_group_tests(tests, load_record, free_record);
}
