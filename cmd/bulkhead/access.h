/* The options that say what a sandbox may reach and use. `do` and `sandbox create` share them. */
#pragma once

#include "cli.h"
#include "oci/oci.pb-c.h"
#include "policy/policy.pb-c.h"

struct access_args {
	const char *policy, *audit;
	struct cli_list allow, protect, mounts, env;
	bool allow_private;
	const char *memory, *cpus, *pids;
	const char *timeout; /* each command words this option itself */
};

/* For the option table of a command whose arguments hold a struct access_args named access. */
/* clang-format off */
#define ACCESS_OPTIONS(type) \
	CLI_LIST("allow", 0, type, access.allow, "HOST[:PORT]", \
		 "allow connections to a host, *.domain or address range"), \
	CLI_FLAG("allow-private", 0, type, access.allow_private, \
		 "let allowed names resolve to private and loopback addresses"), \
	CLI_LIST("mount", 0, type, access.mounts, "SRC[:DEST][:rw]", \
		 "show a host's file or folder, read-only unless :rw"), \
	CLI_LIST("protect", 0, type, access.protect, "PATTERN", \
		 "keep these files from changing, besides the defaults"), \
	CLI_LIST("env", 'e', type, access.env, "NAME[=VALUE]", "set a variable, or pass ours on"), \
	CLI_STRING("audit", 0, type, access.audit, "FILE", "append the audit log here"), \
	CLI_STRING("policy", 0, type, access.policy, "FILE", \
		   "start from this policy, to which the flags add"), \
	CLI_STRING("memory", 'm', type, access.memory, "SIZE", "the memory limit, such as 512m"), \
	CLI_STRING("cpus", 0, type, access.cpus, "N", "the CPU limit, such as 1.5"), \
	CLI_STRING("pids", 0, type, access.pids, "N", "the most processes and threads")
/* clang-format on */

/* The --policy file, with what the other flags add. The caller frees both. */
int access_policy(const struct access_args *args, Policy__File **file, char **origin,
		  struct bh_err *err);

/* A bind of the host's files, with no devices. */
Oci__Mount *access_bind(const char *source, const char *destination, bool writable);

bool access_is_writable(const Oci__Mount *bind);

/* A value of --mount. Its source is resolved. */
int access_parse_mount(const char *text, Oci__Mount **out, struct bh_err *err);

/* Adds the values of --env to an environment. */
int access_add_variables(const struct cli_list *asked, char ***environment, size_t *count,
			 struct bh_err *err);

/* Checks the values of --publish, and adds them to a list. */
int access_add_ports(const struct cli_list *asked, char ***ports, size_t *count,
		     struct bh_err *err);

/* The value of --disk, which may be NULL, and is 0 then. */
int access_parse_disk(const char *text, uint64_t *bytes, struct bh_err *err);
