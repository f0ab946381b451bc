/* Advice on tuning a host, worked out from facts that the caller has read. */
#pragma once

#include "base/mountinfo.h"

/*
 * Returns the command that would make KVM create VMs sooner on this host, or NULL if none would.
 * nx_huge_pages is the text of that parameter of the kvm module. The caller frees the result.
 */
char *advice_favordynmods(const char *kernel_release, const char *nx_huge_pages,
			  const struct bh_mounts *mounts);
