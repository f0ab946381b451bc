/*
 * Where shims listen. A newer release must find an older one's pods, so a socket's name may never
 * change, and no folder may leave the search.
 */
#pragma once

#include "base/err.h"
#include "invocation.h"

/* "unix://FOLDER/NAME", for the sandbox of this id. The caller frees it. */
char *address_of(const struct invocation *invocation, const char *folder, const char *sandbox_id);

/* The address at which that sandbox's shim answers, or NULL. The caller frees it. */
char *address_find(const struct invocation *invocation, const char *sandbox_id);

/*
 * Listens for the invocation's own sandbox, in the first folder that we can use: the one that the
 * caller names, /run/bulkhead-shim, or without root one in $XDG_RUNTIME_DIR. Returns the socket.
 * The caller frees *address.
 */
int address_listen(const struct invocation *invocation, char **address, struct bh_err *err);

/* Returns a socket. An address may lack its "unix://". */
int address_connect(const char *address, struct bh_err *err);

void address_remove(const char *address);

/* BUNDLE/address, from which callers reconnect after a restart. The caller frees *out. */
int address_save(const char *bundle, const char *address, struct bh_err *err);
int address_load(const char *bundle, char **out, struct bh_err *err);

/* Returns the path of an address's socket. */
const char *address_path(const char *address);
