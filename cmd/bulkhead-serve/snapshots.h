/* Templates. A key's snapshots are images whose names start with its owner. Others are everyone's.
 */
#pragma once

#include "store/store.h"

/* Finds the image that a template's id stands for. */
int snapshots_resolve(const char *owner, const char *id, struct store_entry **out,
		      struct bh_err *err);

/* Lists the images that are an owner's snapshots. */
int snapshots_of(const char *owner, struct store_names *out, struct bh_err *err);
