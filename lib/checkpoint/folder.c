#include "checkpoint/folder.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "json/json.h"

#define FORMAT_VERSION 1
#define ANCESTORS_MAX 64
#define COUNTED_FILES_MAX (4 * CHECKPOINT_FILES_MAX)
#define CHUNK_SIZE (256 * BH_KIB)

#define OWN_NAME "bulkhead"
#define DRAFT_NAME ".bulkhead-draft"
#define FILES_NAME "criu"
#define MANIFEST_NAME "manifest.json"
#define INVENTORY_NAME "inventory.img"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define FILE_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

static struct checkpoint_folder *image_new(const char *path)
{
	struct checkpoint_folder *image = bh_new(struct checkpoint_folder);

	*image = (struct checkpoint_folder){ bh_strdup(path), .folder_fd = -1, .own_fd = -1,
					     .files_fd = -1 };
	return image;
}

/*
 * Removes a draft. Its files are truncated first, since the file server may keep one open, and with
 * it its blocks.
 */
static void discard_draft(const struct checkpoint_folder *image)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(image->files_fd, ".");
	struct dirent *entry;
	struct bh_err ignored; /* the next draft here tries again */

	while (dir && (entry = bh_next_entry(dir)))
		if (entry->d_type == DT_REG)
			bh_closep(&(int){ openat(dirfd(dir), entry->d_name,
						 O_WRONLY | O_TRUNC | FILE_FLAGS) });
	bh_remove_tree(image->folder_fd, DRAFT_NAME, &ignored);
}

void checkpoint_folder_close(struct checkpoint_folder *image)
{
	if (!image)
		return;
	if (image->draft)
		discard_draft(image);
	checkpoint_folder_close(image->parent);
	bh_closep(&image->files_fd);
	bh_closep(&image->own_fd);
	bh_closep(&image->folder_fd);
	bh_message_free(image->manifest);
	free(image->path);
	free(image);
}

/*
 * Adds a word to a file's checksum, which guards against accidents, not forgery. Each step is a
 * bijection, so no change to one word is missed. The values are part of the stored format.
 */
static uint64_t mix(uint64_t sum, uint64_t word)
{
	sum = (sum ^ le64toh(word)) * UINT64_C(0x9e3779b97f4a7c15);
	return sum ^ (sum >> 29);
}

static int measure(int fd, Checkpoint__File *file, struct bh_err *err)
{
	bh_auto(bh_freep) uint64_t *words = bh_alloc(1, CHUNK_SIZE + sizeof(uint64_t));
	ssize_t size;

	file->size = file->checksum = 0;
	while ((size = bh_read_full(fd, words, CHUNK_SIZE)) > 0) {
		memset((char *)words + size, 0, sizeof(uint64_t));
		for (size_t i = 0; i * sizeof(uint64_t) < (size_t)size; i++)
			file->checksum = mix(file->checksum, words[i]);
		file->size += size;
	}
	return size < 0 ? bh_fail(err, (int)-size, "read %s", file->name) : 0;
}

static int open_file(const struct checkpoint_folder *image, const char *name, struct bh_err *err)
{
	struct stat status;
	int fd;

	if (strchr(name, '/') || fstatat(image->files_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_refuse(err, EINVAL, "%s is missing", name);
	if (!S_ISREG(status.st_mode))
		return bh_refuse(err, EINVAL, "%s is not a regular file", name);
	fd = openat(image->files_fd, name, (image->in_memory ? O_RDWR : O_RDONLY) | FILE_FLAGS);
	return fd < 0 ? bh_fail(err, errno, "open %s", name) : fd;
}

static int verify_files(const struct checkpoint_folder *image, struct bh_err *err)
{
	for (size_t i = 0; i < image->manifest->n_files; i++) {
		const Checkpoint__File *expected = image->manifest->files[i];
		bh_auto(bh_closep) int fd = open_file(image, expected->name, err);
		Checkpoint__File actual = *expected;

		if (fd < 0 || measure(fd, &actual, err) < 0)
			return bh_err_result(err);
		if (actual.size != expected->size || actual.checksum != expected->checksum)
			return bh_refuse(err, EINVAL, "%s has changed since it was written",
					 expected->name);
	}
	return 0;
}

static int load(struct checkpoint_folder *image, bool verify, struct bh_err *err)
{
	image->folder_fd = open(image->path, DIR_FLAGS);
	if (image->folder_fd >= 0)
		image->own_fd = openat(image->folder_fd, OWN_NAME, DIR_FLAGS | O_NOFOLLOW);
	if (image->own_fd < 0 && errno == ENOENT)
		return bh_refuse(err, EINVAL, "%s holds no checkpoint made by bulkhead",
				 image->path);
	if (image->own_fd >= 0)
		image->files_fd = openat(image->own_fd, FILES_NAME, DIR_FLAGS | O_NOFOLLOW);
	if (image->files_fd < 0)
		return bh_fail(err, errno, "open the checkpoint in %s", image->path);
	if (json_load(image->own_fd, MANIFEST_NAME, &checkpoint__manifest__descriptor, 0,
		      &image->manifest, err) < 0)
		return bh_wrap(err, "the checkpoint in %s is damaged", image->path);
	if (image->manifest->version != FORMAT_VERSION)
		return bh_refuse(
			err, EINVAL,
			"the checkpoint in %s has format version %u, and this bulkhead reads version %u",
			image->path, image->manifest->version, FORMAT_VERSION);
	if (verify && verify_files(image, err) < 0)
		return bh_wrap(err, "the checkpoint in %s is damaged", image->path);
	return 0;
}

/* Loads an image's chain of parents. A draft, which has no parent_id yet, takes any parent. */
static int load_ancestors(struct checkpoint_folder *image, bool verify, struct bh_err *err)
{
	for (int count = 0; image->manifest->parent_path; image = image->parent, count++) {
		const char *named = image->manifest->parent_path;
		bh_auto(bh_freep) char *path =
			named[0] == '/' ? bh_strdup(named) : bh_format("%s/%s", image->path, named);

		if (count == ANCESTORS_MAX)
			return bh_refuse(
				err, EINVAL,
				"a checkpoint may have at most %d ancestors: make one without a parent",
				ANCESTORS_MAX);
		image->parent = image_new(path);
		if (load(image->parent, verify, err) < 0)
			return bh_wrap(err, "parent");
		if (!image->draft && image->parent->manifest->id != image->manifest->parent_id)
			return bh_refuse(err, EINVAL, "the parent in %s has been replaced", path);
	}
	return 0;
}

int checkpoint_folder_open(const char *path, bool verify, struct checkpoint_folder **out,
			   struct bh_err *err)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = image_new(path);

	if (load(image, verify, err) < 0 || load_ancestors(image, verify, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&image);
	return 0;
}

static int make_dir(int dir_fd, const char *name)
{
	return mkdirat(dir_fd, name, 0700) < 0 ? -1 : openat(dir_fd, name, DIR_FLAGS | O_NOFOLLOW);
}

static int make_draft(struct checkpoint_folder *image, struct bh_err *err)
{
	struct statfs fs;

	if (bh_make_dirs(image->path, 0700, err) < 0)
		return bh_err_result(err);
	image->folder_fd = open(image->path, DIR_FLAGS);
	if (image->folder_fd < 0)
		return bh_fail(err, errno, "open %s", image->path);
	if (flock(image->folder_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return bh_refuse(err, EBUSY, "another checkpoint is being written to %s",
				 image->path);
	image->draft = true;
	image->in_memory = fstatfs(image->folder_fd, &fs) == 0 && fs.f_type == TMPFS_MAGIC;
	if (bh_remove_tree(image->folder_fd, DRAFT_NAME, err) < 0)
		return bh_err_result(err);
	if ((image->own_fd = make_dir(image->folder_fd, DRAFT_NAME)) < 0 ||
	    (image->files_fd = make_dir(image->own_fd, FILES_NAME)) < 0 ||
	    (image->manifest->parent_path &&
	     mkdirat(image->files_fd, CHECKPOINT_PARENT_NAME, 0700) < 0))
		return bh_fail(err, errno, "start a checkpoint in %s", image->path);
	return 0;
}

static bool same_folder(const struct checkpoint_folder *a, const struct checkpoint_folder *b)
{
	struct stat first, second;

	return fstat(a->folder_fd, &first) == 0 && fstat(b->folder_fd, &second) == 0 &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/*
 * Checks that a commit may remove what it replaces: that must be a checkpoint, and not an ancestor.
 */
static int check_replaceable(const struct checkpoint_folder *image, struct bh_err *err)
{
	if (faccessat(image->folder_fd, OWN_NAME, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
	    faccessat(image->folder_fd, OWN_NAME "/" MANIFEST_NAME, F_OK, 0) < 0)
		return bh_refuse(err, EEXIST,
				 "%s/" OWN_NAME
				 " exists, and is no checkpoint: choose another folder",
				 image->path);
	for (const struct checkpoint_folder *ancestor = image->parent; ancestor;
	     ancestor = ancestor->parent)
		if (same_folder(image, ancestor))
			return bh_refuse(
				err, EINVAL,
				"a checkpoint cannot replace its own parent: choose another folder");
	return 0;
}

int checkpoint_folder_draft(const char *path, const char *parent_path,
			    struct checkpoint_folder **out, struct bh_err *err)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = image_new(path);
	Checkpoint__Manifest *manifest = image->manifest =
		bh_message_new(&checkpoint__manifest__descriptor);

	manifest->version = FORMAT_VERSION;
	manifest->parent_path = bh_strdup(parent_path);
	if (getrandom(&manifest->id, sizeof(manifest->id), 0) < 0)
		return bh_fail(err, errno, "getrandom");
	manifest->id |= 1;
	manifest->has_id = true;
	if (make_draft(image, err) < 0 || load_ancestors(image, false, err) < 0 ||
	    check_replaceable(image, err) < 0)
		return bh_err_result(err);
	manifest->has_parent_id = image->parent != NULL;
	manifest->parent_id = image->parent ? image->parent->manifest->id : 0;
	*out = bh_take(&image);
	return 0;
}

static bool is_empty_dir(int dir_fd, const char *name)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(dir_fd, name);

	return dir && !bh_next_entry(dir);
}

/*
 * Measures the files in a folder. A directory could hide bytes, so any but the parent's bare mount
 * point counts as too much.
 */
static struct checkpoint_size size_of_files(int dir_fd, const char *path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(dir_fd, path);
	struct checkpoint_size size = { 0 };
	struct dirent *entry;
	struct stat status;

	for (; dir && size.files < COUNTED_FILES_MAX && (entry = bh_next_entry(dir));
	     size.files++) {
		if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if ((S_ISDIR(status.st_mode) && !(bh_streq(entry->d_name, CHECKPOINT_PARENT_NAME) &&
						  is_empty_dir(dirfd(dir), entry->d_name))) ||
		    __builtin_add_overflow(size.bytes, status.st_size, &size.bytes))
			return (struct checkpoint_size){ UINT64_MAX, size.files };
	}
	return size;
}

struct checkpoint_size checkpoint_folder_draft_size(const char *path)
{
	bh_auto(bh_freep) char *files = bh_format("%s/" DRAFT_NAME "/" FILES_NAME, path);

	return size_of_files(AT_FDCWD, files);
}

int checkpoint_folder_check_size(struct checkpoint_size size, struct checkpoint_size limit,
				 struct bh_err *err)
{
	if (size.bytes > limit.bytes)
		return bh_refuse(err, EFBIG, "the image is over its limit of %" PRIu64 " MiB",
				 limit.bytes / BH_MIB);
	if (size.files > limit.files)
		return bh_refuse(err, EFBIG, "the image is over its limit of %" PRIu64 " files",
				 limit.files);
	return 0;
}

/*
 * Takes ownership of a file, sets its mode, and syncs it. With a user namespace the file stays
 * readable, since criu reads as the container's root; the folder above keeps the host's other users
 * out.
 */
static int take_ownership(const struct checkpoint_folder *image, int fd, mode_t mode,
			  const char *name, struct bh_err *err)
{
	if (!image->manifest->id_mappings)
		mode &= S_IRWXU;
	if (fchown(fd, geteuid(), getegid()) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0)
		return bh_fail(err, errno, "store %s", name);
	return 0;
}

/* Frees each page of a file on a tmpfs and writes it again, which charges it to our cgroup. */
static int recharge(int fd, const char *name, struct bh_err *err)
{
	bh_auto(bh_freep) char *chunk = bh_alloc(1, CHUNK_SIZE);
	ssize_t size;

	for (off_t offset = 0; (size = pread(fd, chunk, CHUNK_SIZE, offset)) > 0; offset += size) {
		errno = ENOSPC; /* what a short write means */
		if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, CHUNK_SIZE) <
			    0 ||
		    pwrite(fd, chunk, size, offset) != size)
			return bh_fail(err, errno, "store %s", name);
	}
	return size < 0 ? bh_fail(err, errno, "read %s", name) : 0;
}

static int list_file(struct checkpoint_folder *image, const char *name, struct bh_err *err)
{
	Checkpoint__Manifest *manifest = image->manifest;
	bh_auto(bh_closep) int fd = open_file(image, name, err);
	Checkpoint__File *file;

	if (fd < 0 || (image->in_memory && recharge(fd, name, err) < 0))
		return bh_err_result(err);
	manifest->files =
		bh_realloc(manifest->files, manifest->n_files + 1, sizeof(Checkpoint__File *));
	file = manifest->files[manifest->n_files++] = bh_message_new(&checkpoint__file__descriptor);
	file->name = bh_strdup(name);
	return measure(fd, file, err) < 0 ? bh_err_result(err)
					  : take_ownership(image, fd, 0644, name, err);
}

static bool is_plain_name(const char *name)
{
	return !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_")];
}

static int list_files(struct checkpoint_folder *image, struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(image->files_fd, ".");
	struct dirent *entry;

	if (!dir)
		return bh_fail(err, errno, "list the image");
	while ((entry = bh_next_entry(dir))) {
		if (!is_plain_name(entry->d_name))
			return bh_refuse(err, EINVAL,
					 "the guest gave a file a name that criu would not use");
		if (!(image->parent && bh_streq(entry->d_name, CHECKPOINT_PARENT_NAME)) &&
		    list_file(image, entry->d_name, err) < 0)
			return bh_err_result(err);
	}
	return take_ownership(image, image->files_fd, 0755, FILES_NAME, err);
}

static int write_manifest(const struct checkpoint_folder *image, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = json_encode(image->manifest, JSON_PRETTY);
	bh_auto(bh_closep) int fd =
		openat(image->own_fd, MANIFEST_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int result = fd < 0 ? -errno : bh_write_all(fd, text, strlen(text));

	if (result < 0 || fsync(fd) < 0 || fsync(image->own_fd) < 0)
		return bh_fail(err, result < 0 ? -result : errno, "write " MANIFEST_NAME);
	return 0;
}

static int put_in_place(struct checkpoint_folder *image, struct bh_err *err)
{
	int fd = image->folder_fd;
	struct bh_err ignored;

	if (renameat(fd, DRAFT_NAME, fd, OWN_NAME) < 0 &&
	    renameat2(fd, DRAFT_NAME, fd, OWN_NAME, RENAME_EXCHANGE) < 0)
		return bh_fail(err, errno, "put the checkpoint in %s", image->path);
	image->draft = false;
	bh_remove_tree(fd, DRAFT_NAME, &ignored); /* by now the one that was replaced */
	if ((symlinkat(OWN_NAME "/" FILES_NAME "/" INVENTORY_NAME, fd, INVENTORY_NAME) < 0 &&
	     errno != EEXIST) ||
	    fsync(fd) < 0)
		return bh_fail(err, errno, "finish the checkpoint in %s", image->path);
	return 0;
}

int checkpoint_folder_commit(struct checkpoint_folder *image, struct checkpoint_size limit,
			     struct bh_err *err)
{
	if (checkpoint_folder_check_size(size_of_files(image->files_fd, "."), limit, err) < 0 ||
	    list_files(image, err) < 0 || write_manifest(image, err) < 0)
		return bh_err_result(err);
	return put_in_place(image, err);
}
