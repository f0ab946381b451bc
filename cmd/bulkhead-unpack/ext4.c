#include "ext4.h"

#include <sys/random.h>

#include "ext4_io.h"

#define BLOCKS_PER_GROUP (8 * EXT4_BLOCK_BYTES)
#define INODES_PER_GROUP 8192 /* one for each 16 KiB, as mke2fs has it */
/* Its inode table, two bitmaps, and copies of the superblock and of group descriptors. */
#define GROUP_OVERHEAD_BLOCKS (INODES_PER_GROUP * EXT4_INODE_BYTES / EXT4_BLOCK_BYTES + 4)
#define JOURNAL_BLOCKS (32 * BH_MIB / EXT4_BLOCK_BYTES)
#define SPARE_BLOCKS 1024
#define SPARE_INODES 256
#define LOG_GROUPS_PER_FLEX 4
#define EXTRA_INODE_BYTES (sizeof(struct ext2_inode_large) - EXT2_GOOD_OLD_INODE_SIZE)

int ext4_check(errcode_t code, const char *step, struct bh_err *err)
{
	if (code == 0)
		return 0;
	if (code < EXT2_ET_BASE)
		return bh_fail(err, (int)code, "%s", step);
	initialize_ext2_error_table();
	return bh_refuse(err, EINVAL, "%s: %s", step, error_message(code));
}

/* With meta_bg in the place of resize_inode, a guest can grow it to any size while it is mounted.
 */
static struct ext2_super_block parameters(uint64_t groups, uint64_t blocks)
{
	struct ext2_super_block wanted = {
		.s_rev_level = EXT2_DYNAMIC_REV,
		.s_log_block_size = __builtin_ctz(EXT4_BLOCK_BYTES) - EXT2_MIN_BLOCK_LOG_SIZE,
		.s_inode_size = EXT4_INODE_BYTES,
		.s_inodes_count = (uint32_t)(groups * INODES_PER_GROUP),
		.s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
		.s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
		.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
		.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE |
				      EXT2_FEATURE_INCOMPAT_META_BG |
				      EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_64BIT |
				      EXT4_FEATURE_INCOMPAT_FLEX_BG,
		.s_feature_ro_compat =
			EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
			EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
			EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
	};

	ext2fs_blocks_count_set(&wanted, blocks);
	return wanted;
}

static int fill_superblock(ext2_filsys fs, struct bh_err *err)
{
	struct ext2_super_block *super = fs->super;

	if (getrandom(super->s_uuid, sizeof(super->s_uuid), 0) < 0 ||
	    getrandom(super->s_hash_seed, sizeof(super->s_hash_seed), 0) < 0)
		return bh_fail(err, errno, "choose the file system's id");
	super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	super->s_checksum_type = EXT2_CRC32C_CHKSUM;
	super->s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
	super->s_errors = EXT2_ERRORS_RO;
	super->s_max_mnt_count = -1;
	super->s_min_extra_isize = super->s_want_extra_isize = EXTRA_INODE_BYTES;
	ext2fs_init_csum_seed(fs);
	return 0;
}

static uint64_t groups_for(uint64_t count, uint64_t per_group)
{
	return bh_round_up(count, per_group) / per_group;
}

uint64_t ext4_blocks_within(uint64_t size_bytes)
{
	uint64_t groups = size_bytes / EXT4_BLOCK_BYTES / BLOCKS_PER_GROUP;

	return groups * (BLOCKS_PER_GROUP - GROUP_OVERHEAD_BLOCKS) - JOURNAL_BLOCKS - SPARE_BLOCKS;
}

int ext4_format(int fd, uint64_t blocks, uint64_t inodes, struct ext4 *out, struct bh_err *err)
{
	uint64_t by_blocks = groups_for(blocks + JOURNAL_BLOCKS + SPARE_BLOCKS,
					BLOCKS_PER_GROUP - GROUP_OVERHEAD_BLOCKS);
	uint64_t by_inodes = groups_for(inodes + SPARE_INODES, INODES_PER_GROUP);
	uint64_t groups = bh_max(by_blocks, by_inodes);
	/* The last group may be short, but libext2fs drops one that has little besides its tables.
	 */
	uint64_t least =
		bh_max(blocks + JOURNAL_BLOCKS + SPARE_BLOCKS + groups * GROUP_OVERHEAD_BLOCKS,
		       (groups - 1) * BLOCKS_PER_GROUP + 2 * GROUP_OVERHEAD_BLOCKS);
	uint64_t size = bh_round_up(least, BH_MIB / EXT4_BLOCK_BYTES);
	struct ext2_super_block wanted = parameters(groups, size);

	*out = (struct ext4){ 0 };
	if (ftruncate(fd, (off_t)(size * EXT4_BLOCK_BYTES)) < 0)
		return bh_fail(err, errno, "size the file system");
	if (ext4_check(ext4_io_initialize(fd, &wanted, &out->fs), "lay out the file system", err) <
		    0 ||
	    fill_superblock(out->fs, err) < 0 ||
	    ext4_check(ext2fs_allocate_tables(out->fs), "place the inode tables", err) < 0)
		return bh_err_result(err);
	for (dgrp_t group = 0; group < out->fs->group_desc_count; group++) {
		ext2fs_bg_flags_set(out->fs, group, EXT2_BG_INODE_ZEROED); /* it is a hole */
		ext2fs_group_desc_csum_set(out->fs, group);
	}
	for (ext2_ino_t number = 1; number < EXT2_FIRST_INODE(out->fs->super); number++)
		if (number != EXT2_ROOT_INO)
			ext2fs_inode_alloc_stats2(out->fs, number, +1, false);
	return 0;
}

int ext4_finish(struct ext4 *ext4, struct bh_err *err)
{
	struct ext2fs_journal_params journal = { .num_journal_blocks = JOURNAL_BLOCKS };

	if (ext4_check(ext2fs_add_journal_inode3(ext4->fs, &journal, ext4->next_block,
						 EXT2_MKJOURNAL_LAZYINIT |
							 EXT2_MKJOURNAL_NO_MNT_CHECK),
		       "add the journal", err) < 0)
		return bh_err_result(err);
	return ext4_check(ext2fs_close_free(&ext4->fs), "write the file system", err);
}

void ext4_free(struct ext4 *ext4)
{
	if (ext4->fs)
		ext2fs_free(bh_take(&ext4->fs));
}

int ext4_file_use_extents(struct ext4_file *file, struct bh_err *err)
{
	return ext4_check(
		ext2fs_extent_open2(file->ext4->fs, file->number, &file->inode, &file->extents),
		"start a tree of extents", err);
}

static int insert_last_extent(struct ext4_file *file, struct bh_err *err)
{
	if (file->last.e_len == 0)
		return 0;
	return ext4_check(ext2fs_extent_insert(file->extents, EXT2_EXTENT_INSERT_AFTER, &file->last)
				  ?: ext2fs_extent_fix_parents(file->extents),
			  "add an extent", err);
}

static int add_extent(struct ext4_file *file, struct ext2fs_extent extent, struct bh_err *err)
{
	struct ext2fs_extent *last = &file->last;

	ext2fs_iblk_add_blocks(file->ext4->fs, &file->inode, extent.e_len);
	if (last->e_lblk + last->e_len == extent.e_lblk &&
	    last->e_pblk + last->e_len == extent.e_pblk &&
	    last->e_len + extent.e_len <= EXT_INIT_MAX_LEN) {
		last->e_len += extent.e_len;
		return 0;
	}
	if (insert_last_extent(file, err) < 0)
		return bh_err_result(err);
	*last = extent;
	return 0;
}

int ext4_file_append(struct ext4_file *file, uint64_t first, const void *data, size_t count,
		     struct bh_err *err)
{
	struct ext4 *ext4 = file->ext4;

	for (blk64_t done = 0, start, length; done < count; done += length) {
		if (ext4_check(ext2fs_new_range(ext4->fs, 0, ext4->next_block, count - done, NULL,
						&start, &length),
			       "find free blocks", err) < 0)
			return bh_err_result(err);
		ext2fs_block_alloc_stats_range(ext4->fs, start, (blk_t)length, +1);
		ext4->next_block = start + length;
		if (ext4_check(io_channel_write_blk64(ext4->fs->io, start, (int)length,
						      (const char *)data + done * EXT4_BLOCK_BYTES),
			       "write", err) < 0 ||
		    add_extent(file,
			       (struct ext2fs_extent){ start, first + done, (uint32_t)length },
			       err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

int ext4_file_finish(struct ext4_file *file, uint64_t size, struct bh_err *err)
{
	ext2_filsys fs = file->ext4->fs;

	if (insert_last_extent(file, err) < 0)
		return bh_err_result(err);
	file->inode.i_size = (uint32_t)size;
	file->inode.i_size_high = (uint32_t)(size >> 32);
	file->large.i_extra_isize = EXTRA_INODE_BYTES;
	ext2fs_inode_alloc_stats2(fs, file->number, +1, LINUX_S_ISDIR(file->inode.i_mode));
	return ext4_check(ext2fs_write_inode_full(fs, file->number, &file->inode, EXT4_INODE_BYTES),
			  "write an inode", err);
}

void ext4_file_free(struct ext4_file *file)
{
	ext2fs_extent_free(bh_take(&file->extents));
}
