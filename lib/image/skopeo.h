/* Fetches an image with skopeo, which runs as the user so that it finds their credentials. */
#pragma once

#include "image/pull.h"

/* Copies the image to a new folder at image_path. scratch_path is a folder for what else it needs.
 */
int skopeo_fetch(const struct image_pull *pull, const char *image_path, const char *scratch_path,
		 struct bh_err *err);
