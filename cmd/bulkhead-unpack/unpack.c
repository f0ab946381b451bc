#include "unpack.h"

#include <archive.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <sys/statfs.h>

#include "inodes.h"

#define MAJOR_MAX 0xfff
#define MINOR_MAX 0xfffff
#define HEADER_BYTES_PER_FILE (4 * BH_KIB) /* on average, with the padding */

struct unpacker {
	const struct unpack_job *job;
	struct tree tree;
	struct ext4 ext4;
	uint64_t content_bytes;
	uint64_t archive_bytes_left;
	uint64_t input_bytes, input_bytes_read; /* of both passes */
	unsigned percent;
};

static void unpacker_free(struct unpacker *u)
{
	ext4_free(&u->ext4);
	tree_free(&u->tree);
}

static void on_input(void *context, size_t size)
{
	struct unpacker *u = context;
	unsigned percent;

	u->input_bytes_read += size;
	percent = (unsigned)(u->input_bytes_read * 100 / (u->input_bytes + 1));
	if (percent != u->percent && u->job->on_progress)
		u->job->on_progress(percent);
	u->percent = percent;
}

static int open_layer(struct unpacker *u, unsigned number, bool check, struct reader **out,
		      struct bh_err *err)
{
	const struct unpack_layer *layer = &u->job->layers[number - 1];

	return reader_open(&(struct reader_config){ layer->fd, check ? layer->diff_id : NULL,
						    &u->archive_bytes_left, on_input, u },
			   out, err);
}

/* Like Docker, this leaves out what Linux has no place for, such as macOS's attributes. */
static bool is_linux_xattr(const char *name)
{
	const char *rest = bh_skip_prefix(name, "user.") ?: bh_skip_prefix(name, "trusted.") ?: bh_skip_prefix(name, "security.");

	return (rest && *rest && strlen(name) <= XATTR_NAME_MAX) ||
	       bh_streq(name, "system.posix_acl_access") ||
	       bh_streq(name, "system.posix_acl_default");
}

static int add_xattrs(struct tree *tree, struct node *node, struct archive_entry *entry,
		      struct bh_err *err)
{
	const char *name;
	const void *value;
	size_t size;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
		if (is_linux_xattr(name) && tree_add_xattr(tree, node, name, value, size, err) < 0)
			return bh_err_result(err);
	return 0;
}

static int set_attributes(struct tree *tree, struct node *node, struct archive_entry *entry,
			  struct bh_err *err)
{
	uint64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	mode_t type = archive_entry_filetype(entry);

	if (uid >= UINT32_MAX || gid >= UINT32_MAX)
		return bh_refuse(err, EINVAL, "its owner is out of range");
	node->attributes = (struct attributes){
		.mode = type | (S_ISLNK(type) ? ACCESSPERMS : archive_entry_perm(entry) & ALLPERMS),
		.uid = (uint32_t)uid,
		.gid = (uint32_t)gid,
		.mtime = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) },
	};
	return add_xattrs(tree, node, entry, err);
}

static int set_device(struct node *node, struct archive_entry *entry, struct bh_err *err)
{
	if (archive_entry_rdevmajor(entry) > MAJOR_MAX ||
	    archive_entry_rdevminor(entry) > MINOR_MAX)
		return bh_refuse(err, EINVAL, "its device number is out of range");
	node->major = (uint32_t)archive_entry_rdevmajor(entry);
	node->minor = (uint32_t)archive_entry_rdevminor(entry);
	return 0;
}

/* The header tells of a size that is too large before any of it is read. */
static int charge_content(struct unpacker *u, uint64_t size, struct bh_err *err)
{
	if (size > u->job->bytes_max - u->content_bytes)
		return bh_refuse(err, EFBIG, "the image holds more than %" PRIu64 " GiB",
				 u->job->bytes_max / BH_GIB);
	u->content_bytes += size;
	return 0;
}

static int apply_entry(struct unpacker *u, struct reader *reader, struct archive_entry *entry,
		       uint64_t position, struct bh_err *err)
{
	const char *path = archive_entry_pathname(entry) ?: "";
	mode_t type = archive_entry_filetype(entry);
	struct node *node;
	int whiteout;

	if (charge_content(u, archive_entry_size(entry), err) < 0)
		return bh_err_result(err);
	whiteout = tree_apply_whiteout(&u->tree, path, err);
	if (whiteout != 0)
		return whiteout;
	if (archive_entry_hardlink(entry))
		return tree_add_hard_link(&u->tree, path, archive_entry_hardlink(entry), err);
	if (tree_add(&u->tree, path, type, &node, err) < 0 ||
	    set_attributes(&u->tree, node, entry, err) < 0)
		return bh_err_result(err);
	if (S_ISLNK(type))
		return tree_set_target(&u->tree, node, archive_entry_symlink(entry) ?: "", err);
	if (S_ISCHR(type) || S_ISBLK(type))
		return set_device(node, entry, err);
	if (S_ISDIR(type) || S_ISFIFO(type))
		return 0;
	if (!S_ISREG(type))
		return bh_refuse(err, EINVAL, "it is of no known type");
	node->size = archive_entry_size(entry);
	node->layer = u->tree.layer;
	node->position = position;
	return inodes_measure_content(node, reader, err);
}

static int apply_layer(struct unpacker *u, struct bh_err *err)
{
	bh_auto(reader_freep) struct reader *reader = NULL;
	struct archive_entry *entry;
	int result;

	if (open_layer(u, u->tree.layer, true, &reader, err) < 0)
		return bh_err_result(err);
	for (uint64_t position = 0; (result = reader_next(reader, &entry, err)) > 0; position++)
		if (apply_entry(u, reader, entry, position, err) < 0)
			return bh_wrap(err, "%.200s", archive_entry_pathname(entry) ?: "");
	return result;
}

/* The first node from this one on whose content is still to be written, or NULL. */
static const struct node *with_content(const struct node *node)
{
	while (node && !(node->inode && node->data_blocks))
		node = node->next;
	return node;
}

/* Writes the files of *next's layer. Nodes are in the order of their entries. */
static int write_layer(struct unpacker *u, const struct node **next, struct bh_err *err)
{
	bh_auto(reader_freep) struct reader *reader = NULL;
	unsigned layer = (*next)->layer;
	struct archive_entry *entry;

	if (open_layer(u, layer, false, &reader, err) < 0)
		return bh_err_result(err);
	for (uint64_t position = 0; *next && (*next)->layer == layer; position++) {
		int result = reader_next(reader, &entry, err);

		if (result <= 0)
			return result ?: bh_refuse(err, EIO, "a layer changed while it was read");
		if (position != (*next)->position)
			continue;
		if (inodes_write_content(&u->ext4, *next, reader, err) < 0)
			return bh_wrap(err, "%.200s", archive_entry_pathname(entry) ?: "");
		*next = with_content((*next)->next);
	}
	return 0;
}

static int check_room(int fd, const struct inodes_plan *plan, struct bh_err *err)
{
	uint64_t needed = plan->blocks * EXT4_BLOCK_BYTES + plan->inodes * EXT4_INODE_BYTES;
	struct statfs host;

	if (fstatfs(fd, &host) < 0 || host.f_blocks == 0 || host.f_bavail * host.f_bsize >= needed)
		return 0;
	return bh_refuse(err, ENOSPC,
			 "it needs %" PRIu64 " MiB, and the data folder has %" PRIu64
			 " MiB free: make room, or set \"data_dir\"",
			 needed / BH_MIB + 1, (uint64_t)host.f_bavail * host.f_bsize / BH_MIB);
}

static int write_file_system(struct unpacker *u, struct bh_err *err)
{
	struct inodes_plan plan;

	if (inodes_plan(&u->tree, &plan, err) < 0 ||
	    check_room(u->job->output_fd, &plan, err) < 0 ||
	    ext4_format(u->job->output_fd, bh_max(plan.blocks, u->job->least_blocks), plan.inodes,
			&u->ext4, err) < 0)
		return bh_err_result(err);
	for (const struct node *node = u->tree.root; node; node = node->next)
		if (node->inode && !node->data_blocks && inodes_write(&u->ext4, node, err) < 0)
			return bh_err_result(err);
	for (const struct node *next = with_content(u->tree.root); next;)
		if (write_layer(u, &next, err) < 0)
			return bh_err_result(err);
	return ext4_finish(&u->ext4, err);
}

int unpack(const struct unpack_job *job, struct bh_err *err)
{
	const uint64_t archive_bytes_max = job->bytes_max + job->files_max * HEADER_BYTES_PER_FILE;
	bh_auto(unpacker_free) struct unpacker u = { job, .archive_bytes_left = archive_bytes_max };
	struct stat file;

	tree_init(&u.tree, job->files_max);
	for (size_t i = 0; i < job->layer_count; i++)
		if (fstat(job->layers[i].fd, &file) == 0)
			u.input_bytes += 2 * (uint64_t)file.st_size;
	while (u.tree.layer < job->layer_count) {
		u.tree.layer++;
		if (apply_layer(&u, err) < 0)
			return bh_wrap(err, "layer %u of %zu", u.tree.layer, job->layer_count);
	}
	u.archive_bytes_left = archive_bytes_max;
	return write_file_system(&u, err);
}
