/* Policies on disk. The administrator's and the installed ones are the operator's, and trusted. */
#pragma once

#include "policy/policy.h"

#define POLICY_VERSION 1
#define POLICY_DENIALS_PATH "/etc/bulkhead/denials.json"
#define POLICY_INSTALLED_DIR "/etc/bulkhead/policies"
#define POLICY_ANNOTATION "io.bulkhead.policy"

/*
 * Loads and checks a policy. An error names the file, the line and the key. The caller frees *out
 * with bh_message_free.
 */
int policy_file_load(const char *path, Policy__Role role, Policy__File **out, struct bh_err *err);

/* Checks a decoded policy. text, if not NULL, is its source, in which an error finds the line. */
int policy_file_check(const Policy__File *file, Policy__Role role, const char *text,
		      struct bh_err *err);

/* Whether a tenant may choose the policy with POLICY_ANNOTATION. */
bool policy_file_allows_annotation(const Policy__File *file);

/* Gives the path of an installed policy. The name may be a tenant's. The caller frees *out. */
int policy_installed_path(const char *name, char **out, struct bh_err *err);

/* These add a layer: the administrator's denials, if there are any, and an installed policy. */
int policy_add_denials(struct policy *policy, struct bh_err *err);
int policy_add_installed(struct policy *policy, const char *name, struct bh_err *err);
