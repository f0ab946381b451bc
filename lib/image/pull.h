/* Brings an image into the store. The image and its registry are hostile. */
#pragma once

#include "store/store.h"

enum image_tls {
	IMAGE_TLS_DEFAULT, /* as registries.conf says, and optional on loopback */
	IMAGE_TLS_REQUIRED,
	IMAGE_TLS_OPTIONAL,
};

struct image_pull {
	const char *source;
	const char *name; /* an image that has it is replaced, but not a snapshot */
	enum image_tls tls;
	const char *libexec_dir;
	int progress_fd; /* or -1 */
};

/* Blocks until it is done. A failure or a kill leaves the store as it was. */
int image_pull(const struct store *store, const struct image_pull *pull, struct bh_err *err);
