#include <elf.h>
#include <sys/mman.h>

#include "unit.h"
#include "vmm/kvm/x86/vmlinux.h"

#define LOWEST 0x1000
#define RAM_SIZE 0x4000

struct image {
	Elf64_Ehdr header;
	Elf64_Phdr load, notes;
	struct {
		Elf64_Nhdr header;
		char name[4];
		uint64_t value;
	} other, entry;
	char code[8];
};

static const struct image good = {
	.header = { ELFMAG "\2\1\1", ET_EXEC, EM_X86_64, .e_phoff = offsetof(struct image, load),
		    .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2 },
	.load = { PT_LOAD, .p_offset = offsetof(struct image, code), .p_paddr = 0x2000,
		  .p_filesz = 8, .p_memsz = 0x100 },
	.notes = { PT_NOTE, .p_offset = offsetof(struct image, other),
		   .p_filesz = 2 * sizeof(good.entry) },
	.other = { { 4, 8, 18 }, "GNU", 0x2001 },
	.entry = { { 4, 8, 18 }, "Xen", 0x2004 },
	.code = "a kernel",
};

static uint8_t ram[RAM_SIZE];
static struct vmlinux kernel;
static struct bh_err err;

static int load(const struct image *image, size_t size)
{
	bh_auto(bh_closep) int fd = memfd_create("vmlinux", MFD_CLOEXEC);

	assert_int_equal(write(fd, image, size), size);
	return vmlinux_load(fd, ram, LOWEST, RAM_SIZE, &kernel, &err);
}

#define assert_refused(member, value, words)                  \
	do {                                                  \
		struct image image = good;                    \
		image.member = value;                         \
		assert_true(load(&image, sizeof(image)) < 0); \
		assert_contains(err.text, words);             \
	} while (0)

static void segments_land_at_their_physical_addresses(void **unused)
{
	assert_int_equal(load(&good, sizeof(good)), 0);
	assert_memory_equal(ram + 0x1fff, "\0a kernel\0", 10);
	assert_int_equal(kernel.entry_gpa, 0x2004);
	assert_int_equal(kernel.end_gpa, 0x2100);
}

static void a_file_cut_anywhere_is_refused(void **unused)
{
	for (size_t size = 0; size < sizeof(good); size++) {
		assert_int_equal(load(&good, size), -ENODATA);
		assert_contains(err.text, "truncated");
	}
}

static void other_kinds_of_file_are_named(void **unused)
{
	assert_refused(header.e_ident[0], 'M', "not an ELF file");
	assert_refused(header.e_ident[EI_CLASS], ELFCLASS32, "x86-64");
	assert_refused(header.e_machine, EM_AARCH64, "x86-64");
	assert_refused(entry.header.n_type, 1, "CONFIG_PVH");
}

static void nothing_is_loaded_outside_ram(void **unused)
{
	assert_refused(load.p_paddr, LOWEST - 1, "does not fit");
	assert_refused(load.p_paddr, RAM_SIZE - 0xff, "does not fit");
	assert_refused(load.p_paddr, UINT64_MAX, "does not fit");
	assert_refused(load.p_memsz, UINT64_MAX, "does not fit");
	assert_refused(load.p_filesz, 0x101, "more than its size");
	assert_refused(entry.value, 0x2100, "outside the kernel");
}

static void malformed_tables_are_refused(void **unused)
{
	assert_refused(header.e_phnum, UINT16_MAX, "table of segments");
	assert_refused(header.e_phentsize, 1, "table of segments");
	assert_refused(header.e_phoff, UINT64_MAX, "table of segments");
	assert_refused(load.p_offset, UINT64_MAX - 3, "read a segment");
	assert_refused(notes.p_filesz, UINT64_MAX, "oversized notes");
	assert_refused(other.header.n_namesz, UINT32_MAX, "malformed notes");
	assert_refused(entry.header.n_descsz, UINT32_MAX - 2, "malformed notes");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(segments_land_at_their_physical_addresses),
		cmocka_unit_test(a_file_cut_anywhere_is_refused),
		cmocka_unit_test(other_kinds_of_file_are_named),
		cmocka_unit_test(nothing_is_loaded_outside_ram),
		cmocka_unit_test(malformed_tables_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
