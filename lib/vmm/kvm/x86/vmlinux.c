#include "vmm/kvm/x86/vmlinux.h"

#include <elf.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/file_io.h"
#include "vmm/kvm/io.h"

#define SEGMENTS_MAX 32
#define NOTES_SIZE_MAX (64 * BH_KIB)
#define XEN_ELFNOTE_PHYS32_ENTRY 18

static int read_header(int fd, Elf64_Ehdr *header, struct bh_err *err)
{
	if (bh_read_at(fd, header, sizeof(*header), 0, err) < 0)
		return bh_wrap(err, "read the ELF header");
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
		return bh_refuse(err, ENOEXEC, "not an ELF file; a vmlinuz has to be unpacked");
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
		return bh_refuse(err, ENOEXEC, "not built for x86-64");
	if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phnum > SEGMENTS_MAX)
		return bh_refuse(err, ENOEXEC, "malformed table of segments");
	return 0;
}

static int load_segment(int fd, const Elf64_Phdr *segment, uint8_t *ram, uint64_t lowest_gpa,
			uint64_t ram_size, struct bh_err *err)
{
	uint64_t gpa = segment->p_paddr;

	if (segment->p_filesz > segment->p_memsz)
		return bh_refuse(err, ENOEXEC, "a segment holds more than its size");
	if (gpa < lowest_gpa || gpa > ram_size || segment->p_memsz > ram_size - gpa)
		return bh_refuse(err, ENOMEM,
				 "the segment at %#" PRIx64 " does not fit the guest's memory",
				 gpa);
	if (bh_read_at(fd, ram + gpa, segment->p_filesz, segment->p_offset, err) < 0)
		return bh_wrap(err, "read a segment");
	return 0;
}

/* Leaves *entry_gpa alone if the segment has no PVH note. */
static int find_entry(int fd, const Elf64_Phdr *segment, uint64_t *entry_gpa, struct bh_err *err)
{
	bh_auto(bh_freep) uint8_t *notes = NULL;
	struct bh_reader r = { .left = segment->p_filesz };

	if (r.left > NOTES_SIZE_MAX)
		return bh_refuse(err, ENOEXEC, "oversized notes");
	r.next = notes = bh_alloc(r.left + 1, 1);
	if (bh_read_at(fd, notes, r.left, segment->p_offset, err) < 0)
		return bh_wrap(err, "read the notes");
	while (r.left > 0) {
		size_t name_size = bh_read_le32(&r);
		size_t value_size = bh_read_le32(&r);
		uint32_t type = bh_read_le32(&r);
		const char *name = bh_read_view(&r, bh_round_up(name_size, 4));
		struct bh_reader value = { bh_read_view(&r, bh_round_up(value_size, 4)),
					   value_size };

		if (r.overrun)
			return bh_refuse(err, ENOEXEC, "malformed notes");
		if (type == XEN_ELFNOTE_PHYS32_ENTRY && name_size == 4 && !memcmp(name, "Xen", 4))
			*entry_gpa = bh_read_le32(&value);
	}
	return 0;
}

int vmlinux_load(int fd, uint8_t *ram, uint64_t lowest_gpa, uint64_t ram_size, struct vmlinux *out,
		 struct bh_err *err)
{
	struct vmlinux kernel = { 0 };
	Elf64_Phdr segments[SEGMENTS_MAX];
	Elf64_Ehdr header;

	if (read_header(fd, &header, err) < 0)
		return bh_err_result(err);
	if (bh_read_at(fd, segments, header.e_phnum * sizeof(*segments), header.e_phoff, err) < 0)
		return bh_wrap(err, "read the table of segments");
	for (const Elf64_Phdr *s = segments; s < segments + header.e_phnum; s++) {
		if (s->p_type == PT_NOTE && find_entry(fd, s, &kernel.entry_gpa, err) < 0)
			return bh_err_result(err);
		if (s->p_type != PT_LOAD)
			continue;
		if (load_segment(fd, s, ram, lowest_gpa, ram_size, err) < 0)
			return bh_err_result(err);
		kernel.end_gpa = bh_max(kernel.end_gpa, s->p_paddr + s->p_memsz);
	}
	if (!kernel.entry_gpa)
		return bh_refuse(err, ENOEXEC, "no PVH entry point; build it with CONFIG_PVH");
	if (kernel.entry_gpa < lowest_gpa || kernel.entry_gpa >= kernel.end_gpa)
		return bh_refuse(err, ENOEXEC, "the entry point lies outside the kernel");
	*out = kernel;
	return 0;
}
