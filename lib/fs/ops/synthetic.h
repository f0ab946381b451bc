/* The requests for the synthetic directories and the stubs that nodes/superblock.h describes. */
#pragma once

#include "fs/ops/state.h"

/* Returns the handler for a request about a synthetic directory, a stub or FS_LOCATE, or NULL. */
fs_handler *fs_synthetic_handler(const struct fs_request *request);
