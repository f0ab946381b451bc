/*
 * A sandbox's policy in force: its layers, its audit log, and what it tells the gate and the file
 * server. A sandbox with no policy has no warden, and each function here takes NULL for that.
 */
#pragma once

#include "enforce/audit.h"
#include "mounts/tree.h"
#include "protocol/gate.pb-c.h"
#include "settings/settings.h"

struct warden;

struct warden_config {
	const struct settings *settings; /* must outlive the warden */
	const char *id;
	const char *annotation;		  /* optional: the policy that the tenant asks for */
	const Policy__File *extra_policy; /* optional, and checked */
	const char *extra_origin;	  /* of that policy, for messages */
	int notice_fd;			  /* where a person hears of refusals, or -1 */
};

/* Gathers the layers of a sandbox's policy. */
int warden_new(const struct warden_config *config, struct warden **out, struct bh_err *err);

/* After the network and the VM have ended. */
void warden_free(struct warden *warden);
BH_DEFINE_AUTO(struct warden *, warden_free)

const struct policy *warden_policy(const struct warden *warden);
struct audit *warden_audit(const struct warden *warden);

/* How long a container may live. 0 for ever. */
uint32_t warden_timeout_s(const struct warden *warden);

/* Refuses a container that the policy forbids, and brings the spec of any other under it. */
int warden_admit(const struct warden *warden, Oci__Spec *spec, struct bh_err *err);

/* Has the file server guard the protected files in a tree's volumes, before that is shared. */
int warden_protect(struct warden *warden, struct vm *vm, const struct tree *tree,
		   struct bh_err *err);

/* Lets it forget them, once the tree has been withdrawn. */
void warden_unprotect(const struct warden *warden, struct vm *vm, const struct tree *tree);

/* Each gives a copy that is under the policy, for the caller to free. */
Oci__Process *warden_admit_process(const struct warden *warden, const Oci__Process *process);
int warden_admit_update(const struct warden *warden, const Oci__Resources *changes,
			Oci__Resources **out, struct bh_err *err);

/* Records what the gate decided. */
void warden_note_decision(const struct warden *warden, const Gate__Event *decision);
