/* The container of a named sandbox. The guest is the boundary, so its root may do anything in
 * there. */
#pragma once

#include "base/err.h"
#include "store/store.pb-c.h"

/* Its process is only a description, for the agent's own init. The caller frees it. */
int named_spec(const char *name, const Store__Record *record, Oci__Spec **out, struct bh_err *err);
