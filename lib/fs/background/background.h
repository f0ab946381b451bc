/* The server's own thread. It does what no request asks for, and sleeps while the guest is idle. */
#pragma once

#include "fs/ops/state.h"

/* The thread inherits the caller's capabilities. Returns 0 or -errno. */
int fs_background_start(struct fs_server *server);
void fs_background_stop(struct fs_server *server);
void fs_wake_background(struct fs_server *server);
