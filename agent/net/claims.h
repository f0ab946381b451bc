/*
 * Makes bind and listen wait for the host's side, where a guest shares its namespace's ports with
 * others. So a port that is taken there gives EADDRINUSE, and a free one is open when the call
 * returns.
 */
#pragma once

#include "base/err.h"

/*
 * Makes the socket to which new processes send their filters, and watches it. Returns its other
 * end.
 */
int claims_open_door(struct bh_err *err);

/* Watches such a socket that another process has made. */
int claims_watch_door(int fd, struct bh_err *err);

/* Filters the calling process, which needs CAP_SYS_ADMIN, and all that it starts. */
int claims_install(int door_fd, struct bh_err *err);

/* Disables the filter in criu's image, since a restored one would have nobody to answer it. */
int claims_remove_from_image(int images_fd, struct bh_err *err);
