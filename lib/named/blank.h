/* Empty file systems, for the disks of sandboxes that have no image. */
#pragma once

#include "named/named.h"

/*
 * Gives an entry with a shared lock, whose disk is empty, and makes it the first time. A full-size
 * one spares each start the growing of the file system. The other fits a disk of any size.
 */
int named_get_blank(const struct store *store, const char *libexec_dir, bool full_size,
		    struct store_entry **out, struct bh_err *err);
