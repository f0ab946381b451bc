/* The archives that builds copy from. They are a key's own, and only a guest unpacks them. */
#pragma once

#include "broker.h"

/* Takes a piece of an upload. Its caller has a ticket from uploads_link, and no key. */
int uploads_write(struct ttrpc_call *call, const void *message, struct bh_err *err);

/* Returns the ticket that allows one upload to begin until that time. The caller frees it. */
char *uploads_ticket(const char *owner, const char *hash, int64_t expiry_s);

/* Gives whose a ticket is, which the caller frees even after a failure, and when it expires. */
int uploads_check_ticket(const char *ticket, const char *hash, char **owner, int64_t *expiry_s,
			 struct bh_err *err);

/* Lets go of the archive that a build has last read. */
void uploads_release(const char *owner, const Serve__Build *build);

/* Removes an owner's archives that have not been used for a while. Returns what the rest take. */
uint64_t uploads_sweep(const char *owner);
