/* Users and groups by name, from a container's own files. They are hostile. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Sets the ids for USER[:GROUP], each a name or a number, as Docker does. With no group, the user
 * gets the groups that etc_path/passwd and etc_path/group give it.
 */
int user_look_up(const char *etc_path, const char *text, Oci__User *out, struct bh_err *err);
