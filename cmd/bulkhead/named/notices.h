/* Passes on to stderr what a sandbox's supervisor has to say: refusals, and warnings about its
 * disk. */
#pragma once

#include "named/named.h"

/* Follows the notices from now on. Unless they are held back, they are printed as they come. */
void notices_follow(const struct named_link *link, bool held_back);

/* Prints those that are left. */
void notices_flush(void);
