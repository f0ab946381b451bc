/*
 * The image that a build starts from. A tenant names it, so it is fetched from its registry by a
 * sandbox, which has the server's network rules and none of the operator's credentials.
 */
#pragma once

#include "broker.h"

/* Refuses a name that is not one in a registry, and credentials that cannot be used. */
int fetch_check(const Serve__Recipe *recipe, struct bh_err *err);

/* Returns whether the server has the image already. */
int fetch_find(const char *reference, struct store_entry **out, struct bh_err *err);

/* Gives an image that lasts until fetch_clean_up. messages gets what its programs have said. */
int fetch_image(const char *owner, const Serve__Build *build, const Serve__Recipe *recipe,
		struct bh_buf *messages, struct store_entry **out, struct bh_err *err);

void fetch_clean_up(const char *owner, const Serve__Build *build);
