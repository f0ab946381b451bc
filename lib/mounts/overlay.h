/* The folders that the options of an overlay mount name. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

enum overlay_role {
	OVERLAY_LOWER,
	OVERLAY_UPPER,
	OVERLAY_WORK
};

/* Receives a folder with its escapes undone, and appends its replacement to out. */
typedef int overlay_visitor(void *context, const char *path, enum overlay_role role,
			    struct bh_buf *out, struct bh_err *err);

/* Copies options, which are joined by commas, to out, with each folder replaced by visit. */
int overlay_rewrite(const char *options, overlay_visitor *visit, void *context, struct bh_buf *out,
		    struct bh_err *err);
