/* Policies from JSON text. */
#pragma once

#include "unit.h"

#include "json/json.h"
#include "policy/file.h"

static inline void add_layer(struct policy *policy, Policy__Role role, const char *origin,
			     const char *json)
{
	Policy__File *file = NULL;
	struct bh_err err;

	if (json_decode(json, strlen(json), &policy__file__descriptor, JSON_STRICT, &file, &err) <
		    0 ||
	    policy_file_check(file, role, json, &err) < 0)
		fail_msg("%s", err.text);
	policy_add(policy, role, origin, file);
}

/* Keys are written with their quotes, and without the braces or the version. */
#define LAYER(policy, role, origin, ...) \
	add_layer(policy, POLICY__ROLE__##role, origin, "{\"version\": 1, " #__VA_ARGS__ "}")
