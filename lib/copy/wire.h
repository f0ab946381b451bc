/*
 * What is on the stream: one entry, which has no name. A snapshot holds one end of it, so it is a
 * stored format. Both ends are on one machine, and have its byte order.
 *
 *   file     header, name, chunks
 *   symlink  header, name, a chunk with its target
 *   folder   header, name, its entries, a header of the type COPY_END
 *
 * A chunk is a uint32_t size and that many bytes. A file's last chunk is empty.
 */
#pragma once

#include "base/macro.h"

#define COPY_CHUNK_MAX (128 * BH_KIB)

enum copy_type {
	COPY_FILE = 1,
	COPY_SYMLINK,
	COPY_FOLDER,
	COPY_END,
};

struct copy_header {
	uint8_t type;
	uint8_t name_size;
	uint16_t permissions;
	uint32_t mtime_ns;
	int64_t mtime_s;
};
