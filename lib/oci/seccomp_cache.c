#include "oci/seccomp_cache.h"

#include <seccomp.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"

/* A profile's hash picks one of this many files, which bounds the cache without any eviction. */
#define SLOTS 256
#define ENTRY_MAX_SIZE BH_MIB

/*
 * Makes a profile's key, and returns its entry's path. An entry is the key, a checksum and the
 * program.
 */
static char *make_key(const char *dir, const Oci__Seccomp *profile, struct bh_buf *key)
{
	const struct scmp_version *library = seccomp_version();
	size_t size = oci__seccomp__get_packed_size(profile);

	bh_buf_printf(key, "format 2, bulkhead %s, libseccomp %u.%u.%u, arch %x, %zu bytes\n",
		      BULKHEAD_VERSION, library->major, library->minor, library->micro,
		      seccomp_arch_native(), size);
	bh_message_pack(profile, key);
	return bh_format("%s/%02x.bpf", dir,
			 (unsigned)((bh_checksum(key->data, key->size) >> 32) % SLOTS));
}

static bool read_own_file(const char *path, struct bh_buf *out)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct bh_err err;
	struct stat info;

	return fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
	       info.st_uid == geteuid() && !(info.st_mode & (S_IWGRP | S_IWOTH)) &&
	       bh_read_fd(fd, ENTRY_MAX_SIZE, out, &err) == 0;
}

bool seccomp_cache_find(const char *dir, const Oci__Seccomp *profile, struct bh_buf *program)
{
	bh_auto(bh_buf_free) struct bh_buf key = { 0 };
	bh_auto(bh_buf_free) struct bh_buf entry = { 0 };
	bh_auto(bh_freep) char *path = make_key(dir, profile, &key);
	struct bh_reader reader;
	const void *stored_key;
	uint64_t sum;

	if (!read_own_file(path, &entry))
		return false;
	reader = (struct bh_reader){ .next = entry.data, .left = entry.size };
	stored_key = bh_read_view(&reader, key.size);
	sum = bh_read_le64(&reader);
	if (reader.overrun || memcmp(stored_key, key.data, key.size) != 0 ||
	    sum != bh_checksum(reader.next, reader.left))
		return false;
	bh_buf_append(program, reader.next, reader.left);
	return true;
}

void seccomp_cache_store(const char *dir, const Oci__Seccomp *profile, const struct bh_buf *program)
{
	bh_auto(bh_buf_free) struct bh_buf entry = { 0 };
	bh_auto(bh_freep) char *path = make_key(dir, profile, &entry);
	uint64_t sum = htole64(bh_checksum(program->data, program->size));
	struct bh_err err;

	bh_buf_append(&entry, &sum, sizeof(sum));
	bh_buf_append(&entry, program->data, program->size);
	if (entry.size > ENTRY_MAX_SIZE)
		return;
	if (bh_make_dirs(dir, 0700, &err) < 0 ||
	    bh_replace_file(AT_FDCWD, path, entry.data, entry.size, 0600, &err) < 0)
		bh_debug("cache a seccomp program: %s", err.text);
}
