#include "capacity.h"

#include <sys/statvfs.h>

#include "base/file.h"

#define MEMINFO_SIZE_MAX (64 * BH_KIB)
#define MEMORY_RESERVE (256 * BH_MIB)
#define MEMORY_OF_A_START (128 * BH_MIB)
#define DISK_RESERVE BH_GIB

struct capacity capacity_measure(int dir_fd)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct statvfs disk = { 0 };
	struct bh_err ignored; /* there is then no room */

	bh_read_file(AT_FDCWD, "/proc/meminfo", MEMINFO_SIZE_MAX, &text, &ignored);
	fstatvfs(dir_fd, &disk);
	return (struct capacity){ bh_keyed_number(bh_buf_text(&text), "MemAvailable:") * BH_KIB,
				  (uint64_t)disk.f_bavail * disk.f_frsize };
}

/* A guest takes memory as it needs it, so what is left must let one more grow to its limit. */
int capacity_check(struct capacity free, uint32_t memory_mib, uint32_t starting, struct bh_err *err)
{
	if (free.memory_bytes < memory_mib * BH_MIB + starting * MEMORY_OF_A_START + MEMORY_RESERVE)
		return bh_refuse(
			err, EAGAIN,
			"the host has too little free memory for a sandbox of %u MiB: try again later",
			memory_mib);
	if (free.disk_bytes < DISK_RESERVE)
		return bh_refuse(err, EAGAIN, "the host's disk is nearly full: try again later");
	return 0;
}
