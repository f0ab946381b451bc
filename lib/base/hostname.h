/* Host names from untrusted bytes, in the one form in which they are compared. */
#pragma once

#include "base/macro.h"

#define BH_HOSTNAME_SIZE 254

/*
 * Copies a name in lower case, with no final dot. Returns false unless every label has 1 to 63
 * letters, digits, hyphens and underscores.
 */
bool bh_hostname_parse(const void *text, size_t size, char out[static BH_HOSTNAME_SIZE]);
