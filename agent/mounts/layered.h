/* A root that shows the host's files, and keeps all changes to them on the disk. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

/* Returns a detached mount. */
int layered_mount_root(const Agent__Lower *lower, struct bh_err *err);
