/*
 * A sandbox's policy in force: its layers, its audit log, and what it tells the gate and the file
 * server. A sandbox with no policy has no enforcer, and each function here takes NULL for that.
 */
#pragma once

#include "enforce/audit.h"
#include "mounts/tree.h"
#include "protocol/gate.pb-c.h"
#include "settings/settings.h"

struct enforcer;

struct enforcer_config {
	const struct settings *settings; /* must outlive the enforcer */
	const char *id;
	const char *annotation;		  /* optional: the policy that the tenant asks for */
	const Policy__File *extra_policy; /* optional, and checked */
	const char *extra_origin;	  /* of that policy, for messages */
	int notice_fd;			  /* where a person hears of refusals, or -1 */
};

/* Gathers the layers of a sandbox's policy. */
int enforcer_new(const struct enforcer_config *config, struct enforcer **out, struct bh_err *err);

/* Frees the enforcer. Call it after the network and the VM have ended. */
void enforcer_free(struct enforcer *enforcer);
BH_DEFINE_AUTO(struct enforcer *, enforcer_free)

const struct policy *enforcer_policy(const struct enforcer *enforcer);
struct audit *enforcer_audit(const struct enforcer *enforcer);

/* Returns how long a container may live, or 0 for no limit. */
uint32_t enforcer_timeout_s(const struct enforcer *enforcer);

/* Refuses a container that the policy forbids, and brings the spec of any other under it. */
int enforcer_admit(const struct enforcer *enforcer, Oci__Spec *spec, struct bh_err *err);

/* Has the file server guard the protected files in a tree's volumes, before that is shared. */
int enforcer_protect(struct enforcer *enforcer, struct vm *vm, const struct tree *tree,
		     struct bh_err *err);

/* Lets the file server forget a tree's protected files, once the tree has been withdrawn. */
void enforcer_unprotect(const struct enforcer *enforcer, struct vm *vm, const struct tree *tree);

/* Lets `bulkhead review` settle the held changes. Call it once the VM has ended. */
void enforcer_end_holding(struct enforcer *enforcer);

/* These two return a copy that is brought under the policy, for the caller to free. */
Oci__Process *enforcer_admit_process(const struct enforcer *enforcer, const Oci__Process *process);
int enforcer_admit_update(const struct enforcer *enforcer, const Oci__Resources *changes,
			  Oci__Resources **out, struct bh_err *err);

/* Records what the gate decided. */
void enforcer_note_decision(const struct enforcer *enforcer, const Gate__Event *decision);
