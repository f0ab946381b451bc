/* Builds and changes the specs that we write ourselves. */
#pragma once

#include "oci/oci.pb-c.h"

/* options are separated by commas. */
Oci__Mount *oci_mount_new(const char *type, const char *source, const char *destination,
			  const char *options);

/* Takes the mount. */
void oci_add_mount(Oci__Spec *spec, Oci__Mount *mount);

/* Orders the mounts so that none hides another that lies inside it. */
void oci_sort_mounts(Oci__Spec *spec);

/* Adds NAME=VALUE to an environment, in the place of any that has that name. */
void oci_put_variable(char ***environment, size_t *count, const char *entry);

/* The same for a process, given a name and a value. */
void oci_set_variable(Oci__Process *process, const char *name, const char *value);
