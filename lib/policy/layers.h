/* A policy's insides: what policy.c holds, and egress.c decides by. */
#pragma once

#include "policy/policy.h"

struct rules {
	struct policy_rule *items;
	size_t count;
};

/* The parsed rules of the layer with the same index in the contents. */
struct layer_rules {
	struct rules allow, deny;
	struct rules narrowed, excepted;
};

struct policy {
	Policy__Packed *contents;
	struct layer_rules *rules;
	char *private_folder;
};
