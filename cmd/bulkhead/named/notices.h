/* Passes on to stderr what a sandbox's supervisor has to say: refusals, and warnings about its
 * disk. */
#pragma once

#include "base/buffer.h"
#include "named/named.h"

/* Follows the notices from now on. Unless they are held back, they are printed as they come. */
void notices_follow(const struct named_link *link, bool held_back);

/* Prints those that are left. */
void notices_flush(void);

/* Appends all since notices_follow, whether or not they were printed. */
void notices_read_all(struct bh_buf *out);
