/*
 * What a sandbox may reach. A policy is a stack of layers, and allows only what each of them
 * allows, so that adding one never loosens it. Names and addresses to decide on come from the
 * guest. Deciding needs no system call, and is thread-safe.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "policy/policy.pb-c.h"
#include "policy/rule.h"

struct policy;

struct policy *policy_new(void);
void policy_free(struct policy *policy);
BH_DEFINE_AUTO(struct policy *, policy_free)

/* Adds a layer, and takes its file, which policy_file_check must have passed. */
void policy_add(struct policy *policy, Policy__Role role, const char *origin, Policy__File *file);

/* Gives the layer of the command line a checked file's allow, allow_private, deny and narrowing. */
void policy_set_egress(struct policy *policy, const Policy__File *file);

/* Its layers, in the order in which they were added, and its secrets once they are read. */
const Policy__Packed *policy_contents(const struct policy *policy);

/* Reads each secret from the host's file or variable. No message ever holds one. */
int policy_read_secrets(struct policy *policy, struct bh_err *err);

/* These pack and unpack a policy for the gate. The bytes hold the secrets. */
void policy_pack(const struct policy *policy, struct bh_buf *out);
int policy_unpack(const void *data, size_t size, struct policy **out, struct bh_err *err);

/* Whether it limits connections at all, and so needs the gate. False for NULL. */
bool policy_gates(const struct policy *policy);

/* Whether a layer has a narrowing. A tenant may add headers for any host, at any time. */
bool policy_has_tenant(const struct policy *policy);

/* Whether it refuses every lookup and connection, because an allowlist is empty. */
bool policy_allows_nothing(const struct policy *policy);

/* The rule that allowed something; or what refused it, and the rule that would allow it. */
struct policy_reason {
	char text[512];
	bool by_default; /* it was refused only because no rule names it, which "*" does not */
};

/* Whether a name may be looked up outside. Letter case and a final dot do not matter. */
bool policy_may_look_up(const struct policy *policy, const char *name, struct policy_reason *why);

/* The same for the name of a host's service, which a rule for either allows, or denies. */
bool policy_may_look_up_service(const struct policy *policy, const char *name, const char *host,
				struct policy_reason *why);

/*
 * Whether a connection may be made. name is NULL for one to a bare address. address is NULL while
 * the name is not yet resolved: ask again with each address before dialling it. An address that is
 * allowed with no name is open to every name that is not denied.
 */
bool policy_may_connect(const struct policy *policy, const char *name,
			const struct policy_address *address, uint16_t port,
			struct policy_reason *why);

/*
 * The same for a name that only a proxy can resolve. Its address could be any, so "*" alone does
 * not allow it, and any denial of addresses refuses it.
 */
bool policy_may_connect_unresolved(const struct policy *policy, const char *name, uint16_t port,
				   struct policy_reason *why);

/* Whether a path of the host, with its symlinks resolved, may be shown to a guest. */
bool policy_may_share(const struct policy *policy, const char *path, struct policy_reason *why);

/* Names a folder of the host that no guest may see, whatever the layers allow. */
void policy_set_private_folder(struct policy *policy, const char *path);

/* Returns that folder, or NULL. policy may be NULL. */
const char *policy_private_folder(const struct policy *policy);

/* Whether changes to the default files are held for review, which needs a user at a command line.
 */
bool policy_holds(const struct policy *policy);

/*
 * These list the patterns of the files in a workspace to which changes are refused, and those of
 * the defaults to which they are held. They return the number, and the caller frees the array
 * alone.
 */
size_t policy_protected(const struct policy *policy, const char ***out);
size_t policy_held(const struct policy *policy, const char ***out);

/*
 * Returns what to enforce in a folder of the host, with top left unset. folder is NULL for a file
 * system that has no path on the host.
 */
Policy__Tree *policy_tree(const struct policy *policy, const char *folder, bool writable);

/* Returns the lowest of each limit over all layers. 0 is no limit. */
Policy__Limits policy_limits(const struct policy *policy);
