/* FS_LOCATE gives each mount of a container its superblock, and tells the agent what to bind. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_locate;
