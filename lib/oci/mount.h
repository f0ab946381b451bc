/* The options of a mount in the spec, in the kernel's terms. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct oci_mount_options {
	unsigned long set;	   /* MS_*, without MS_BIND, MS_REC or propagation */
	unsigned long cleared;	   /* MS_* that an option such as "rw" or "suid" turned off */
	unsigned long propagation; /* MS_PRIVATE or its like, perhaps with MS_REC; or 0 */
	uint64_t recursive_set;	   /* MOUNT_ATTR_*, from "rro" and its like, for mount_setattr */
	uint64_t recursive_cleared;
	bool bind;	/* by option or by type */
	bool recursive; /* "rbind" */
	bool tmpcopyup;
	bool idmap; /* "idmap" or "ridmap", or the mount has mappings */
	bool idmap_recursive;
	char data[4096]; /* the other options, joined by commas, for the file system */
};

/* Parses a mount's options. Of two that contradict each other, the last counts. */
int oci_mount_parse(const Oci__Mount *mount, struct oci_mount_options *out, struct bh_err *err);

/* Lists the options that are not passed on as data: NULL once index is past the last. */
const char *oci_mount_option_name(size_t index);
