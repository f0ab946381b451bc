/*
 * Replaces a clone that fails before its agent has answered with a guest that boots. The new guest
 * takes over the clone's share, and is sent the requests that the clone was sent, so the
 * supervisor's work need neither wait for the clone nor be done again. Thread-safe.
 */
#pragma once

#include "vm/instance.h"

/* Takes the files, which tell the template from one that is made later under the same name. */
struct fallback *fallback_new(const struct vm_config *config, struct template_files *files);
void fallback_free(struct fallback *fallback);

/* Notes that the template's clone failed even to launch, and that the VM has booted instead. */
void fallback_note_boot(struct fallback *fallback, const struct bh_err *cause);

/*
 * Says whether the VM is a clone that may yet be replaced. It stays so while the call lock is held.
 */
bool fallback_is_possible(const struct vm *vm);

/* Keeps a request, with copies of its descriptors, to send later. Needs the call lock. */
int fallback_keep(struct vm *vm, const struct control_request *request, const struct bh_fds *fds,
		  struct bh_err *err);

/* Waits until it is settled which guest stays. Meanwhile it kills a clone that is silent. */
void fallback_await(struct vm *vm);

/* Makes sure that no guest boots in the place of one that is about to be killed. */
void fallback_cancel(struct vm *vm);
