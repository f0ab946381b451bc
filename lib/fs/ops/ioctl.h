/* The agent's ioctls for the change feed and for locks. No ioctl reaches the host. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_ioctl;
