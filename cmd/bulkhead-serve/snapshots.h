/*
 * Templates. A key's snapshots, and the tags of what it has built, are images whose names start
 * with its owner. Other images are everyone's.
 */
#pragma once

#include "protocol/serve_launch.h"
#include "store/store.h"

#define SNAPSHOT_ID_MAX 128 /* for NAME:TAG */

/* Returns the name of the image for an owner's id, or NULL if none can have that id. */
char *snapshots_image(const char *owner, const char *id);

/* Finds the image that a template's id stands for. */
int snapshots_resolve(const char *owner, const char *id, struct store_entry **out,
		      struct bh_err *err);

/* Returns whether the operator has an image of that name, which may be NULL. */
int snapshots_find_shared(const char *name, struct store_entry **out, struct bh_err *err);

/* Lowers the server's limits to those of a sandbox that comes from this image. */
void snapshots_limit(const struct store_entry *image, Policy__Limits *limits);

/* These list an owner's images: all of them, and those of one name with any tag. */
int snapshots_of(const char *owner, struct store_names *out, struct bh_err *err);
int snapshots_named(const char *owner, const char *name, struct store_names *out,
		    struct bh_err *err);

/* Returns how many of them there were. */
int snapshots_remove_all(const struct store_names *images, struct bh_err *err);

/* Saves an owner's sandbox as the draft of an image. */
int snapshots_draft(const char *owner, const char *sandbox_id, const char *image, bool disk_only,
		    struct store_entry **out, struct bh_err *err);
