#include "sandbox/kept_modules.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "copy/copy.h"
#include "mounts/share.h"

#define FOLDER "kept-modules" /* the agent knows it by this name */
#define DRAFT "modules-draft"
#define BYTES_MAX (4 * BH_GIB)

/* The image's own script leaves a stamp that tells apart two builds of one release. */
static Saved__Modules *describe(const struct settings *settings, const char *release)
{
	bh_auto(bh_freep) char *stamp = bh_format("%s/extras/modules/.source", settings->image_dir);
	Saved__Modules *modules = bh_message_new(&saved__modules__descriptor);
	bh_auto(bh_buf_free) struct bh_buf build = { 0 };
	struct bh_err ignored;

	bh_buf_printf(&build, "%s\n", release);
	bh_read_file(AT_FDCWD, stamp, 4 * BH_KIB, &build, &ignored);
	modules->release = bh_strdup(release);
	modules->file = bh_format("modules-%016" PRIx64, bh_checksum(build.data, build.size));
	return modules;
}

Saved__Modules *kept_modules_installed(const struct settings *settings)
{
	bh_auto(bh_freep) char *path = bh_format("%s/extras/modules", settings->image_dir);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, path);
	struct dirent *entry;

	while (dir && (entry = bh_next_entry(dir)))
		if (entry->d_name[0] != '.')
			return describe(settings, entry->d_name);
	return NULL;
}

static bool is_plain(const char *name)
{
	return name[0] && name[0] != '.' && !strpbrk(name, "/*?[\\");
}

bool kept_modules_are_sound(const Saved__Modules *modules)
{
	return is_plain(modules->release) && is_plain(modules->file);
}

static bool are_installed(const Saved__Modules *modules, const struct settings *settings)
{
	bh_auto(bh_message_freep) Saved__Modules *installed = kept_modules_installed(settings);

	return installed && bh_streq(installed->file, modules->file);
}

/* Any image or sandbox of the data folder may have the file already. */
static bool link_from_elsewhere(const char *file, const struct settings *settings, int dir_fd)
{
	bh_auto(bh_freep) char *pattern = bh_format("%s/*/*/%s", settings->data_dir, file);
	bool linked = false;
	glob_t found;

	if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
		return false;
	for (size_t i = 0; i < found.gl_pathc && !linked; i++)
		linked = linkat(AT_FDCWD, found.gl_pathv[i], dir_fd, file, 0) == 0;
	globfree(&found);
	return linked;
}

/* Gives the checksum of a file's first bytes. Returns false if it has none. */
static bool sum_up(int fd, off_t size, uint64_t *out)
{
	void *bytes = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;

	if (bytes == MAP_FAILED)
		return false;
	*out = htole64(bh_checksum(bytes, size));
	munmap(bytes, size);
	return true;
}

static bool append_checksum(int fd)
{
	uint64_t sum;

	return sum_up(fd, lseek(fd, 0, SEEK_END), &sum) && bh_write_all(fd, &sum, sizeof(sum)) == 0;
}

static bool is_intact(int fd)
{
	uint64_t stored, sum;
	off_t size = lseek(fd, -(off_t)sizeof(stored), SEEK_END);

	return sum_up(fd, size, &sum) &&
	       pread(fd, &stored, sizeof(stored), size) == sizeof(stored) && stored == sum &&
	       lseek(fd, 0, SEEK_SET) == 0;
}

/* Others trust a file of this name, so it gets the name only once it is whole and synced. */
static int pack(const char *source, int dir_fd, const char *file, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		openat(dir_fd, DRAFT, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int result = fd < 0 ? bh_fail(err, errno, "create a file") : copy_send(source, fd, err);

	if (result == 0 && (!append_checksum(fd) || fdatasync(fd) < 0 ||
			    renameat(dir_fd, DRAFT, dir_fd, file) < 0))
		result = bh_fail(err, errno, "store the file");
	if (result == 0)
		return 0;
	unlinkat(dir_fd, DRAFT, 0);
	return bh_wrap(err, "keep the modules of the guest's kernel");
}

/* An upgrade leaves the modules of the guests that are running in a folder of their own. */
int kept_modules_store(const Saved__Modules *modules, const struct settings *settings, int dir_fd,
		       const char **file, struct bh_err *err)
{
	bh_auto(bh_freep) char *source = NULL;

	*file = modules ? modules->file : NULL;
	if (!modules || faccessat(dir_fd, modules->file, F_OK, 0) == 0 ||
	    link_from_elsewhere(modules->file, settings, dir_fd))
		return 0;
	source = bh_format("%s/extras/%s/%s", settings->image_dir,
			   are_installed(modules, settings) ? "modules" : "earlier-modules",
			   modules->release);
	if (access(source, F_OK) == 0)
		return pack(source, dir_fd, modules->file, err);
	*file = NULL;
	return 0;
}

int kept_modules_share(const Saved__Modules *modules, const struct settings *settings, int dir_fd,
		       int scratch_fd, struct vm *vm, struct bh_err *err)
{
	bh_auto(bh_freep) char *scratch = NULL, *path = NULL;
	bh_auto(bh_closep) int fd = -1;

	if (!modules || are_installed(modules, settings))
		return 0;
	fd = openat(dir_fd, modules->file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT ? 0 : bh_fail(err, errno, "open %s", modules->file);
	if (!is_intact(fd))
		return bh_refuse(err, EBADMSG, "%s is damaged", modules->file);
	if (bh_remove_tree(scratch_fd, FOLDER, err) < 0)
		return bh_err_result(err);
	scratch = bh_path_of_fd(scratch_fd);
	if (!scratch || mkdirat(scratch_fd, FOLDER, 0755) < 0)
		return bh_fail(err, errno, "make a folder for them");
	path = bh_format("%s/" FOLDER, scratch);
	if (copy_receive(fd, &(struct copy_destination){ path, modules->release, 022, BYTES_MAX },
			 err) < 0)
		return bh_err_result(err);
	return share_read_only(vm, path, "/" FOLDER, err);
}
