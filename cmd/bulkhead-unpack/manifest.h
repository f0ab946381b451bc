/* What an image says that it consists of. It is hostile. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "manifest.pb-c.h"

#define MANIFEST_SIZE_MAX (4 * BH_MIB) /* of a configuration too */
#define MANIFEST_LAYERS_MAX 256

/* Every digest in the result is well formed. */
int manifest_parse(const struct bh_buf *text, Manifest__Manifest **out, struct bh_err *err);

/* The result is for this machine, and has a well-formed diff id for each layer. */
int manifest_parse_config(const struct bh_buf *text, size_t layer_count, Manifest__Config **out,
			  struct bh_err *err);
