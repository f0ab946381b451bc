/*
 * The stored form of a journal, which is two files.
 *
 * The first is a header and then records, each of a file or of a path. A record is appended before
 * its subject first changes, and its fixed part is rewritten in place after each change. The second
 * holds the former contents of files, each as a run of chunks that leaves its holes out.
 */
#pragma once

#include <assert.h>

#include "base/macro.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structures are stored as they are");

#define JOURNAL_FILE "journal"
#define JOURNAL_CONTENTS_FILE "contents"

/* Whoever writes a journal has this OFD lock on its first file. */
#define JOURNAL_LOCK ((struct flock){ .l_type = F_WRLCK })

#define JOURNAL_MAGIC "bhjournl"
#define JOURNAL_VERSION 1

/* The records may take this much, which is enough for several hundred thousand files. */
#define JOURNAL_SIZE_MAX (256 * BH_MIB)
#define JOURNAL_CHUNK_MAX BH_MIB

struct journal_header {
	char magic[8];
	uint32_t version;
	uint32_t incomplete; /* some change has no record */
};

enum journal_kind {
	/* Its tail is a symlink's target or "", and then each xattr's name, size and value. */
	JOURNAL_KIND_FILE = 1,
	/* Its tail is the absolute path on the host. */
	JOURNAL_KIND_PATH,
};

/* The start of a record. A fixed part and a tail follow. Strings end in a NUL. */
struct journal_record {
	uint32_t kind;
	uint32_t size; /* of what follows */
};

/* What stat says of a file. The mode is 0 if there is no file. */
struct journal_stamp {
	uint64_t device, ino;
	uint64_t birth_ns; /* is 0 if unknown */
	uint64_t size;
	int64_t ctime_ns;
	int64_t mtime_s;
	uint32_t mtime_ns;
	uint32_t mode, uid, gid;
	uint64_t nlink;
};

enum journal_flags {
	/* A change had begun and not ended, so `after` may be out of date. */
	JOURNAL_BUSY = 1 << 0,
	/* Somebody else changed it between two of the run's changes. */
	JOURNAL_MIXED = 1 << 1,

	/* The rest apply only to files. */
	JOURNAL_NEW = 1 << 2,	   /* it did not exist before the run */
	JOURNAL_WRITTEN = 1 << 3,  /* its contents were changed */
	JOURNAL_ALTERED = 1 << 4,  /* its attributes were changed */
	JOURNAL_SAVED = 1 << 5,	   /* its former contents are in the second file */
	JOURNAL_OVER_CAP = 1 << 6, /* they were needed, and the cap had no room for them */
	JOURNAL_UNSAVED = 1 << 7,  /* they were needed, and could not be read or stored */
	JOURNAL_APPENDED = 1 << 8, /* they are still there, and only have more after them */
};

/* Files are numbered from 1, in the order of their records. */
struct journal_file_state {
	uint64_t flags;
	struct journal_stamp before, after;
	uint64_t contents_offset, contents_size;
};

struct journal_path_state {
	uint32_t flags;
	uint32_t before, after; /* the numbers of the files at the path, or 0 for none */
};

/* The start of a chunk, which its data follows. */
struct journal_chunk {
	uint64_t offset; /* in the file that was saved */
	uint64_t size;
	uint64_t checksum; /* bh_hash of the data, seeded with the offset */
};
