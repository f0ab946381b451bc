/*
 * A disk is a raw file, its base, beneath a stack of layers. A read finds each block in the highest
 * layer that holds it, and only the top is written. The files, offsets and sizes may be hostile.
 * Thread-safe, though the outcome of requests that overlap in both place and time is open.
 */
#pragma once

#include "base/fd.h"
#include "base/iov.h"
#include "disk/layer.h"
#include "jail/jail.h"

/* The most files in a disk, its base included. All travel in one message. */
#define DISK_LAYERS_MAX BH_FDS_MAX

struct disk;

extern const struct jail_syscall disk_syscalls[];

/* Takes the files, the base first, even on failure. It reads only each layer's header. */
int disk_open(struct bh_fds *files, struct disk **out, struct bh_err *err);

/* What was written since the last flush may be lost. */
void disk_free(struct disk *disk);
BH_DEFINE_AUTO(struct disk *, disk_free)

uint64_t disk_size(const struct disk *disk);

/* These three fail with ERANGE beyond the disk. With ENOSPC or EDQUOT they can be tried again. */
int disk_read(struct disk *disk, uint64_t offset, struct iov_span *out, struct bh_err *err);
int disk_write(struct disk *disk, uint64_t offset, struct iov_span *data, struct bh_err *err);
/* Gives the space that the range takes in the top back to the host. */
int disk_zero(struct disk *disk, uint64_t offset, uint64_t size, struct bh_err *err);

/* Makes every write that has ended durable. */
int disk_flush(struct disk *disk, struct bh_err *err);
