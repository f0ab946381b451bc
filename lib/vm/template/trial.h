/*
 * Tries clones of a new template before any tenant gets one. On the kvm engine they also run a
 * container of our own, to find out which pages a start needs. No tenant has a say in the result,
 * and none is given away by it.
 */
#pragma once

#include "vm/instance.h"

/* Fails unless a clone answers, and its clock runs true. Fills the list of pages if it can. */
int template_trial(const struct vm_config *config, const struct template_files *files,
		   int timeout_ms, struct bh_err *err);
