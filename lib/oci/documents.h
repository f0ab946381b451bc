/* The JSON documents that describe this runtime. The caller frees each. */
#pragma once

#include "base/macro.h"

/* Returns the spec's features document, which lists only what works. flags are json.h's. */
char *oci_features_json(unsigned flags);

/* Returns a config.json to start from. A rootless one maps the caller to root. */
char *oci_example_json(bool rootless);
