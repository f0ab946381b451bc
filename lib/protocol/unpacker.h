/* How bulkhead-unpack is started, and its limits. Its reports are in unpacker.proto. */
#pragma once

#include "base/macro.h"
#include "protocol/unpacker.pb-c.h"

#define UNPACKER_PROGRAM "bulkhead-unpack"
#define UNPACKER_ARGUMENT "--from-bulkhead"

/* With one of these as a second argument, it reads no image, and makes an empty file system. */
#define UNPACKER_BLANK_SMALL "small"
#define UNPACKER_BLANK_FULL "full"
#define UNPACKER_BLANK_FULL_BYTES (16 * BH_GIB)

/* Over all layers, with the files that later ones remove. */
#define IMAGE_BYTES_MAX (64 * BH_GIB)
#define IMAGE_FILES_MAX 2000000

/* What it is started with. Its stdin and stderr lead nowhere. */
enum {
	UNPACKER_FD_REPORTS = 1,
	UNPACKER_FD_IMAGE = 3, /* a folder in skopeo's dir: format */
	UNPACKER_FD_OUTPUT,    /* an empty file */
	UNPACKER_FD_END,
};
