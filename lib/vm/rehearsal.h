/*
 * Finds out which pages a start needs, by running a container of our own in clones of a new
 * template. No tenant has a say in the result, and none is given away by it.
 */
#pragma once

#include "vm/instance.h"

/* Fills the template's list of pages. Only the kvm engine has a use for one. */
int rehearse(const struct vm_config *config, const struct template_files *files, int timeout_ms,
	     struct bh_err *err);
