#include "vm/template/manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file.h"
#include "vm/arch.h"

#define FORMAT "2"

static void add_stamp(struct bh_buf *manifest, const char *name, const struct stat *file)
{
	bh_buf_printf(manifest, "stamp %s %ju:%ju %jd %jd.%09ld\n", name, (uintmax_t)file->st_dev,
		      (uintmax_t)file->st_ino, (intmax_t)file->st_size,
		      (intmax_t)file->st_ctim.tv_sec, file->st_ctim.tv_nsec);
}

static int add_source(struct bh_buf *manifest, const char *name, const char *path,
		      struct bh_err *err)
{
	struct stat file;

	if (stat(path, &file) < 0)
		return bh_fail(err, errno, "stat %s", path);
	add_stamp(manifest, name, &file);
	return 0;
}

/*
 * Adds the host's processor and boot id, so that a template lasts for one boot. That covers its
 * kernel, its mitigations, its microcode, and a crash that left the files half written.
 */
static int add_host(struct bh_buf *manifest, struct bh_err *err)
{
	bh_buf_printf(manifest, "cpu %x\nboot ", vm_arch_processor_model());
	return bh_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64 * BH_KIB, manifest,
			    err);
}

int manifest_add_recipe(struct bh_buf *manifest, const struct vm_config *config, struct bh_err *err)
{
	bh_auto(bh_freep) char *kernel = bh_format("%s/vmlinux", config->image_dir);
	bh_auto(bh_freep) char *initramfs = bh_format("%s/initramfs", config->image_dir);
	const char *qemu =
		config->engine == VM_ENGINE_KVM ? "" : vm_find_qemu(config->qemu_path, err);

	if (!qemu)
		return bh_err_result(err);
	bh_buf_printf(manifest,
		      "format " FORMAT "\nengine %s\nvcpus %u\nvcpus_max %u\nmemory %" PRIu64
		      "\nmemory_max %" PRIu64 "\nprogram %s\nimage %s\nqemu %s\n",
		      vm_engine_name(config->engine), config->vcpus,
		      bh_max(config->vcpus_max, config->vcpus), config->memory_bytes,
		      bh_max(config->memory_max_bytes, config->memory_bytes), config->program_path,
		      config->image_dir, qemu);
	if (add_source(manifest, "program", config->program_path, err) < 0 ||
	    add_source(manifest, "kernel", kernel, err) < 0 ||
	    add_source(manifest, "initramfs", initramfs, err) < 0 ||
	    (*qemu && add_source(manifest, "qemu", qemu, err) < 0))
		return bh_err_result(err);
	return add_host(manifest, err);
}

int manifest_add_seal(struct bh_buf *manifest, const struct template_files *files,
		      struct bh_err *err)
{
	struct stat memory, state, pages;

	if (fstat(files->memory_fd, &memory) < 0 || fstat(files->state_fd, &state) < 0 ||
	    fstat(files->pages_fd, &pages) < 0)
		return bh_fail(err, errno, "stat the template");
	add_stamp(manifest, "memory", &memory);
	add_stamp(manifest, "state", &state);
	add_stamp(manifest, "pages", &pages);
	return 0;
}

/*
 * Hashes the recipe. Two recipes with one name would only evict each other, since manifests are
 * compared.
 */
void manifest_name(const struct bh_buf *recipe, char out[static MANIFEST_NAME_SIZE])
{
	snprintf(out, MANIFEST_NAME_SIZE, "%016" PRIx64, bh_checksum(recipe->data, recipe->size));
}

bool manifest_parse(char *text, struct vm_config *out)
{
	enum {
		VERSION,
		ENGINE,
		VCPUS,
		VCPUS_MAX,
		MEMORY,
		MEMORY_MAX,
		PROGRAM,
		IMAGE,
		QEMU,
		COUNT
	};
	static const char *const keys[COUNT] = { "format ",    "engine ", "vcpus ",
						 "vcpus_max ", "memory ", "memory_max ",
						 "program ",   "image ",  "qemu " };
	const char *values[COUNT];
	struct bh_err err;

	for (size_t i = 0; i < COUNT; i++) {
		values[i] = text ? bh_skip_prefix(strsep(&text, "\n"), keys[i]) : NULL;
		if (!values[i])
			return false;
	}
	*out = (struct vm_config){
		.program_path = values[PROGRAM],
		.qemu_path = values[QEMU],
		.image_dir = values[IMAGE],
		.vcpus = strtoul(values[VCPUS], NULL, 10),
		.vcpus_max = strtoul(values[VCPUS_MAX], NULL, 10),
		.memory_bytes = strtoull(values[MEMORY], NULL, 10),
		.memory_max_bytes = strtoull(values[MEMORY_MAX], NULL, 10),
	};
	return bh_streq(values[VERSION], FORMAT) &&
	       vm_engine_parse(values[ENGINE], &out->engine, &err) == 0 &&
	       out->engine != VM_ENGINE_AUTO;
}
