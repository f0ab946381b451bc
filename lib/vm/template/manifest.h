/*
 * A template's manifest: lines of text that say what it was made from (its recipe), and then what
 * its files looked like when they were finished (its seal).
 */
#pragma once

#include "base/buffer.h"
#include "vm/instance.h"

#define MANIFEST_NAME_SIZE 17

/* Appends everything that a guest booted by config depends on, as it is now. */
int manifest_add_recipe(struct bh_buf *manifest, const struct vm_config *config,
			struct bh_err *err);

/*
 * Appends the identity of a template's files. Any write to a file, and any replacement of it,
 * changes its seal.
 */
int manifest_add_seal(struct bh_buf *manifest, const struct template_files *files,
		      struct bh_err *err);

/* Gives the name of the template that a recipe makes. */
void manifest_name(const struct bh_buf *recipe, char out[static MANIFEST_NAME_SIZE]);

/* Finds the settings that a manifest was made from. It cuts text up, for out to point into. */
bool manifest_parse(char *text, struct vm_config *out);
