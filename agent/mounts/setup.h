/* Makes a root on the disk ready for its user, as root.proto describes. */
#pragma once

#include "base/err.h"
#include "protocol/root.pb-c.h"

/*
 * The sandbox may have left anything on its disk, or filled it, and must still start. So an entry
 * that cannot be made gives only a warning.
 */
void setup_root(const Root__Setup *setup, int root_fd);
