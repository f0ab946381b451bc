/* The cache of templates, filled with sealed ones that hold no guest. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "unit.h"
#include "vm/template/cache.h"

static char folder[] = "/tmp/template.XXXXXX";
static struct bh_err err;

static struct vm_config config_of(unsigned vcpus)
{
	return (struct vm_config){ .engine = VM_ENGINE_KVM,
				   .vcpus = vcpus,
				   .template_dir = ".",
				   .program_path = "vmlinux",
				   .image_dir = "." };
}

static int make_file(int dir_fd, const char *name)
{
	return openat(dir_fd, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

static void plant(unsigned vcpus, time_t created)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(bh_buf_free) struct bh_buf manifest = { 0 };
	const struct vm_config config = config_of(vcpus);
	bh_auto(bh_closep) int dir_fd = -1;
	char name[MANIFEST_NAME_SIZE];

	assert_int_equal(manifest_add_recipe(&manifest, &config, &err), 0);
	manifest_name(&manifest, name);
	assert_int_equal(mkdir(name, 0700), 0);
	dir_fd = open(name, O_RDONLY | O_CLOEXEC);
	files.memory_fd = make_file(dir_fd, TEMPLATE_MEMORY);
	files.state_fd = make_file(dir_fd, TEMPLATE_STATE);
	files.pages_fd = make_file(dir_fd, TEMPLATE_PAGES);
	assert_int_equal(manifest_add_seal(&manifest, &files, &err), 0);
	assert_int_equal(bh_replace_file(dir_fd, TEMPLATE_MANIFEST, manifest.data, manifest.size,
					 0600, &err),
			 0);
	assert_int_equal(futimens(dir_fd, (struct timespec[]){ { created }, { created } }), 0);
}

static void an_old_template_that_is_in_use_outlasts_newer_ones(void **unused)
{
	bh_auto(template_files_close) struct template_files files = TEMPLATE_FILES_NONE;
	bh_auto(template_list_free) struct template_list removed = { 0 };
	bh_auto(template_list_free) struct template_list left = { 0 };
	const struct vm_config oldest = config_of(1);

	for (unsigned vcpus = 1; vcpus <= 3; vcpus++)
		plant(vcpus, (time_t)vcpus * 1000);
	assert_int_equal(template_obtain(&oldest, &files, &err), 0);
	assert_int_equal(template_prune(".", 2, &removed, &err), 0);
	assert_int_equal(template_list(".", &left, &err), 0);
	assert_int_equal(left.count, 2);
	assert_int_equal(left.entries[0].vcpus, 3);
	assert_int_equal(left.entries[1].vcpus, 1);
	assert_int_equal(left.entries[1].created, 1000);
}

static int enter_folder(void **unused)
{
	if (!mkdtemp(folder) || chdir(folder) < 0)
		return -1;
	return mknod("vmlinux", S_IFREG | 0600, 0) ?: mknod("initramfs", S_IFREG | 0600, 0);
}

static int remove_folder(void **unused)
{
	return bh_remove_tree(AT_FDCWD, folder, &err);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_old_template_that_is_in_use_outlasts_newer_ones),
	};

	return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
