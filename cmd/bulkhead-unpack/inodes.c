#include "inodes.h"

#include "base/alloc.h"

#define LOST_AND_FOUND "lost+found" /* e2fsck wants one */
#define CHUNK_BLOCKS 64
#define EXTENTS_IN_INODE 4
#define EXTENTS_PER_BLOCK_LEAST 128 /* it holds 340, and half of that after a split */
#define FOLDER_BLOCK_BYTES (EXT4_BLOCK_BYTES - sizeof(struct ext2_dir_entry_tail))
#define SECONDS_MAX ((INT64_C(3) << 32) + INT32_MAX)

static uint64_t with_extents(uint64_t blocks)
{
	return blocks + (blocks > EXTENTS_IN_INODE ? 2 + blocks / EXTENTS_PER_BLOCK_LEAST : 0);
}

static unsigned entry_size(const char *name)
{
	return ext2fs_dir_rec_len((uint8_t)strlen(name), 0);
}

static int plan_node(struct node *node, struct inodes_plan *plan, struct bh_err *err);

static int plan_folder(struct node *folder, struct inodes_plan *plan, struct bh_err *err)
{
	uint64_t bytes = entry_size(".") + entry_size("..");

	folder->link_count++; /* for its "." */
	for (struct link *link = folder->links; link; link = link->next) {
		bytes += entry_size(link->name);
		folder->link_count += S_ISDIR(link->node->attributes.mode);
		if (plan_node(link->node, plan, err) < 0)
			return bh_err_result(err);
	}
	plan->blocks += with_extents(
		1 + bytes / (FOLDER_BLOCK_BYTES - ext2fs_dir_rec_len(EXT2_NAME_LEN, 0)));
	return 0;
}

static int plan_node(struct node *node, struct inodes_plan *plan, struct bh_err *err)
{
	if (++node->link_count > EXT2_LINK_MAX)
		return bh_refuse(err, EMLINK, "a file has more than %d hard links", EXT2_LINK_MAX);
	if (node->inode)
		return 0;
	node->inode = node->depth == 0 ? EXT2_ROOT_INO : (uint32_t)++plan->inodes;
	plan->blocks +=
		with_extents(node->data_blocks) + !!node->target + !!node->attributes.xattrs;
	return S_ISDIR(node->attributes.mode) ? plan_folder(node, plan, err) : 0;
}

int inodes_plan(struct tree *tree, struct inodes_plan *out, struct bh_err *err)
{
	const struct link *found = tree_find(tree->root, LOST_AND_FOUND);
	struct node *made;

	if (!found || !S_ISDIR(found->node->attributes.mode)) {
		if (tree_add(tree, LOST_AND_FOUND, S_IFDIR, &made, err) < 0)
			return bh_err_result(err);
		made->attributes.mode = S_IFDIR | 0700;
	}
	*out = (struct inodes_plan){ .inodes = EXT2_GOOD_OLD_FIRST_INO - 1 };
	return plan_node(tree->root, out, err);
}

/* The field beside a time has its nanoseconds, and two more bits of its seconds. */
static void set_times(struct ext2_inode_large *inode, struct timespec time)
{
	int64_t seconds = bh_min(bh_max(time.tv_sec, INT32_MIN), SECONDS_MAX);
	uint32_t nanoseconds = (uint32_t)bh_min(bh_max(time.tv_nsec, 0), 999999999);

	inode->i_atime = inode->i_ctime = inode->i_mtime = inode->i_crtime = (uint32_t)seconds;
	inode->i_atime_extra = inode->i_ctime_extra = inode->i_mtime_extra = inode->i_crtime_extra =
		(uint32_t)((seconds - (int32_t)seconds) >> 32) | nanoseconds << EXT4_EPOCH_BITS;
}

static void start_file(struct ext4_file *file, struct ext4 *ext4, const struct node *node)
{
	const struct attributes *attributes = &node->attributes;

	memset(file, 0, sizeof(*file));
	file->ext4 = ext4;
	file->number = node->inode;
	file->inode.i_mode = (uint16_t)attributes->mode;
	file->inode.i_uid = (uint16_t)attributes->uid;
	file->inode.i_gid = (uint16_t)attributes->gid;
	ext2fs_set_i_uid_high(file->inode, attributes->uid >> 16);
	ext2fs_set_i_gid_high(file->inode, attributes->gid >> 16);
	/* 1 stands for more subfolders than can be counted. */
	file->inode.i_links_count =
		node->link_count > EXT2_LINK_MAX ? 1 : (uint16_t)node->link_count;
	set_times(&file->large, attributes->mtime);
}

static int write_xattrs(ext2_filsys fs, const struct node *node, struct bh_err *err)
{
	struct ext2_xattr_handle *handle = NULL;
	errcode_t code = ext2fs_xattrs_open(fs, node->inode, &handle) ?: ext2fs_xattrs_read(handle);

	for (const struct xattr *xattr = node->attributes.xattrs; xattr && !code;
	     xattr = xattr->next)
		code = ext2fs_xattr_set(handle, xattr->name, xattr->value, xattr->size);
	if (handle)
		ext2fs_xattrs_close(&handle);
	if (code == EXT2_ET_EA_NO_SPACE)
		return bh_refuse(err, E2BIG,
				 "a file has more xattrs than the 4 KiB that ext4 holds");
	return ext4_check(code, "set a file's xattrs", err);
}

static int finish_file(struct ext4_file *file, const struct node *node, uint64_t size,
		       struct bh_err *err)
{
	if (ext4_file_finish(file, size, err) < 0)
		return bh_err_result(err);
	return node->attributes.xattrs ? write_xattrs(file->ext4->fs, node, err) : 0;
}

/* The block of a folder that is being filled. */
struct listing {
	struct ext4_file *file;
	uint64_t blocks; /* before this one */
	size_t used;
	struct ext2_dir_entry *last;
	_Alignas(
		struct ext2_dir_entry) char block[EXT4_BLOCK_BYTES + sizeof(struct ext2_dir_entry)];
};

static int flush_listing(struct listing *listing, struct bh_err *err)
{
	ext2_filsys fs = listing->file->ext4->fs;

	listing->last->rec_len += FOLDER_BLOCK_BYTES - listing->used;
	ext2fs_initialize_dirent_tail(fs, EXT2_DIRENT_TAIL(listing->block, EXT4_BLOCK_BYTES));
	if (ext4_check(ext2fs_dir_block_csum_set(fs, listing->file->number, (void *)listing->block),
		       "sum a folder", err) < 0 ||
	    ext4_file_append(listing->file, listing->blocks++, listing->block, 1, err) < 0)
		return bh_err_result(err);
	memset(listing->block, 0, EXT4_BLOCK_BYTES);
	listing->used = 0;
	return 0;
}

static int add_entry(struct listing *listing, const char *name, const struct node *node,
		     struct bh_err *err)
{
	static const uint8_t types[] = {
		[S_IFREG >> 12] = EXT2_FT_REG_FILE, [S_IFDIR >> 12] = EXT2_FT_DIR,
		[S_IFCHR >> 12] = EXT2_FT_CHRDEV,   [S_IFBLK >> 12] = EXT2_FT_BLKDEV,
		[S_IFIFO >> 12] = EXT2_FT_FIFO,	    [S_IFLNK >> 12] = EXT2_FT_SYMLINK,
	};
	size_t length = strlen(name);
	struct ext2_dir_entry *entry;

	if (listing->used + entry_size(name) > FOLDER_BLOCK_BYTES &&
	    flush_listing(listing, err) < 0)
		return bh_err_result(err);
	entry = listing->last = (void *)(listing->block + listing->used);
	entry->inode = node->inode;
	entry->rec_len = (uint16_t)entry_size(name);
	ext2fs_dirent_set_name_len(entry, (int)length);
	ext2fs_dirent_set_file_type(entry, types[node->attributes.mode >> 12]);
	memcpy(entry->name, name, length);
	listing->used += entry->rec_len;
	return 0;
}

static int write_folder(struct ext4_file *file, const struct node *folder, struct bh_err *err)
{
	struct listing listing = { file };

	if (ext4_file_use_extents(file, err) < 0 || add_entry(&listing, ".", folder, err) < 0 ||
	    add_entry(&listing, "..", folder->parent, err) < 0)
		return bh_err_result(err);
	for (const struct link *link = folder->links; link; link = link->next)
		if (add_entry(&listing, link->name, link->node, err) < 0)
			return bh_err_result(err);
	if (flush_listing(&listing, err) < 0)
		return bh_err_result(err);
	return finish_file(file, folder, listing.blocks * EXT4_BLOCK_BYTES, err);
}

static int write_symlink(struct ext4_file *file, const struct node *node, struct bh_err *err)
{
	char block[EXT4_BLOCK_BYTES] = "";
	size_t length = strlen(node->target);

	memcpy(block, node->target, length);
	if (length < sizeof(file->inode.i_block))
		memcpy(file->inode.i_block, block, length);
	else if (ext4_file_use_extents(file, err) < 0 ||
		 ext4_file_append(file, 0, block, 1, err) < 0)
		return bh_err_result(err);
	return finish_file(file, node, length, err);
}

/* As Linux's old_encode_dev, or where that is too narrow its new_encode_dev. */
static void set_device(struct ext2_inode *inode, uint32_t major, uint32_t minor)
{
	inode->i_block[major > 0xff || minor > 0xff] =
		(minor & 0xff) | major << 8 | (minor & ~0xffU) << 12;
}

int inodes_write(struct ext4 *ext4, const struct node *node, struct bh_err *err)
{
	bh_auto(ext4_file_free) struct ext4_file file = { 0 };
	mode_t mode = node->attributes.mode;

	start_file(&file, ext4, node);
	if (S_ISDIR(mode))
		return write_folder(&file, node, err);
	if (S_ISLNK(mode))
		return write_symlink(&file, node, err);
	if (S_ISCHR(mode) || S_ISBLK(mode))
		set_device(&file.inode, node->major, node->minor);
	if (S_ISREG(mode) && ext4_file_use_extents(&file, err) < 0)
		return bh_err_result(err);
	return finish_file(&file, node, node->size, err);
}

/* A part of a file's content, in whole blocks. */
struct chunk {
	uint64_t first;
	size_t count;
	char blocks[CHUNK_BLOCKS][EXT4_BLOCK_BYTES];
};

static struct chunk chunk; /* too large for the stack, and too dear to allocate for each file */

/* Returns the number of blocks, which is 0 at the end. */
static int read_chunk(struct reader *reader, const struct node *node, uint64_t first,
		      struct bh_err *err)
{
	uint64_t offset = bh_min(first * EXT4_BLOCK_BYTES, node->size);
	ssize_t size = reader_read(reader, chunk.blocks,
				   bh_min(sizeof(chunk.blocks), node->size - offset), err);

	if (size < 0)
		return (int)size;
	chunk.first = first;
	chunk.count = bh_round_up(size, EXT4_BLOCK_BYTES) / EXT4_BLOCK_BYTES;
	memset((char *)chunk.blocks + size, 0, chunk.count * EXT4_BLOCK_BYTES - size);
	return (int)chunk.count;
}

static bool has_data(const char *block)
{
	return block[0] != 0 || memcmp(block, block + 1, EXT4_BLOCK_BYTES - 1) != 0;
}

int inodes_measure_content(struct node *node, struct reader *reader, struct bh_err *err)
{
	int count;

	for (uint64_t first = 0; (count = read_chunk(reader, node, first, err)) > 0; first += count)
		for (int i = 0; i < count; i++)
			node->data_blocks += has_data(chunk.blocks[i]);
	return count;
}

static int write_chunk(struct ext4_file *file, struct bh_err *err)
{
	for (size_t start = 0, end = 0; start < chunk.count; start = ++end) {
		while (end < chunk.count && has_data(chunk.blocks[end]))
			end++;
		if (ext4_file_append(file, chunk.first + start, chunk.blocks[start], end - start,
				     err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

int inodes_write_content(struct ext4 *ext4, const struct node *node, struct reader *reader,
			 struct bh_err *err)
{
	bh_auto(ext4_file_free) struct ext4_file file = { 0 };
	int count;

	start_file(&file, ext4, node);
	if (ext4_file_use_extents(&file, err) < 0)
		return bh_err_result(err);
	for (uint64_t first = 0; (count = read_chunk(reader, node, first, err)) > 0; first += count)
		if (write_chunk(&file, err) < 0)
			return bh_err_result(err);
	return count < 0 ? count : finish_file(&file, node, node->size, err);
}
