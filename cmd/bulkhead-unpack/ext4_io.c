#include "ext4_io.h"

#include "base/alloc.h"
#include "base/file_io.h"

struct channel {
	struct struct_io_channel io;
	int fd;
};

static struct struct_io_manager manager;

static int fd_of(io_channel io)
{
	return bh_container_of(io, struct channel, io)->fd;
}

/* The name is the number of the descriptor. */
static errcode_t open_channel(const char *name, int flags, io_channel *out)
{
	struct channel *channel = bh_new(struct channel);

	channel->io = (struct struct_io_channel){ .magic = EXT2_ET_MAGIC_IO_CHANNEL,
						  .manager = &manager,
						  .block_size = EXT2_MIN_BLOCK_SIZE,
						  .refcount = 1 };
	channel->fd = (int)strtol(name, NULL, 10);
	*out = &channel->io;
	return 0;
}

static errcode_t close_channel(io_channel io)
{
	if (--io->refcount == 0)
		free(bh_container_of(io, struct channel, io));
	return 0;
}

static errcode_t set_block_size(io_channel io, int size)
{
	io->block_size = size;
	return 0;
}

/* A negative count is one of bytes. */
static size_t size_of(io_channel io, int count)
{
	return count < 0 ? (size_t)-count : (size_t)count * io->block_size;
}

static errcode_t read_blocks(io_channel io, unsigned long long first, int count, void *out)
{
	struct bh_err err;

	return -bh_read_at(fd_of(io), out, size_of(io, count), first * io->block_size, &err);
}

static errcode_t write_blocks(io_channel io, unsigned long long first, int count, const void *data)
{
	struct bh_err err;

	return -bh_write_at(fd_of(io), data, size_of(io, count), first * io->block_size, &err);
}

static errcode_t read_low_blocks(io_channel io, unsigned long first, int count, void *out)
{
	return read_blocks(io, first, count, out);
}

static errcode_t write_low_blocks(io_channel io, unsigned long first, int count, const void *data)
{
	return write_blocks(io, first, count, data);
}

/* The store syncs the file once it is whole. */
static errcode_t flush(io_channel io)
{
	return 0;
}

static struct struct_io_manager manager = {
	.magic = EXT2_ET_MAGIC_IO_MANAGER,
	.name = "descriptor",
	.open = open_channel,
	.close = close_channel,
	.set_blksize = set_block_size,
	.read_blk = read_low_blocks,
	.write_blk = write_low_blocks,
	.read_blk64 = read_blocks,
	.write_blk64 = write_blocks,
	.flush = flush,
};

errcode_t ext4_io_initialize(int fd, struct ext2_super_block *wanted, ext2_filsys *out)
{
	bh_auto(bh_freep) char *name = bh_format("%d", fd);

	return ext2fs_initialize(name, EXT2_FLAG_64BITS, wanted, &manager, out);
}
