/* Decides whether a sandbox that exists is the one that a visit asks for. Errors name the flag. */
#pragma once

#include "named/named.h"

/* Checks what no start can change: who made it, and what its disk lies on. */
int agreement_check_root(const struct store_entry *sandbox, const struct named_config *asked,
			 struct bh_err *err);

/* Checks that all which is asked for is in force. What is not mentioned stays as it is. */
int agreement_check_running(const struct store_entry *sandbox, const struct named_config *asked,
			    const char *installed_policy, struct bh_err *err);
