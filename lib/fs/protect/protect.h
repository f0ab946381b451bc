/*
 * Protected files, which the guest may not change although their mount is writable. The checks go
 * by the path that the host's kernel gives for a descriptor, never by the nodes' names, which the
 * guest can influence. Each check returns 0, or reports the path and returns -EPERM.
 */
#pragma once

#include "fs/protect/rule.h"
#include "fs/request/request.h"
#include "policy/policy.pb-c.h"

/* The server's lock guards it, except for the atomic fields. It outlasts a reset. */
struct fs_protection {
	struct fs_core *core;
	atomic_bool active; /* stays set, since the files of a removed rule may still be open */
	atomic_bool beside_stores; /* a path may lead through a store of held changes */
	/*
	 * A check holds this to read while it uses the rules. Freeing a rule needs it to write, and
	 * only tries, so nobody waits for it long. It is taken before the server's lock.
	 */
	pthread_rwlock_t rules_lock;
	struct fs_rule *_Atomic rules; /* grows at its head, without rules_lock */
	struct fs_request *claimants;
	pthread_cond_t claim_ended;
	struct fs_fd *refusals;
};

void fs_protection_init(struct fs_protection *protection, struct fs_core *core);
void fs_protection_destroy(struct fs_protection *protection);

/* These three do the work of fs_server_protect, _unprotect and _report_refusals. */
void fs_protect_add(struct fs_protection *protection, const Policy__Tree *tree);
void fs_protect_remove(struct fs_protection *protection, const char *folder);
void fs_protect_report_to(struct fs_protection *protection, int socket_fd);

/* Checks the making or removal of a name for a file of a type. */
int fs_protect_check_name(struct fs_protection *protection, struct fs_request *request, int dir_fd,
			  const char *name, mode_t type);

/* Checks both ends of a rename. */
int fs_protect_check_move(struct fs_protection *protection, struct fs_request *request, int from_fd,
			  const char *from_name, int to_fd, const char *to_name);

/* Releases the folders in which those two checks, if they pass, keep others from changing names. */
void fs_protect_end(struct fs_protection *protection, struct fs_request *request);

/* Checks a change to a file's content or attributes, or a new link to it. */
int fs_protect_check_file(struct fs_protection *protection, struct fs_request *request, int fd);
