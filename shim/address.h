/* Where shims listen. A newer release must find an older one's pods, so none of this may change. */
#pragma once

#include "base/err.h"
#include "invocation.h"

#define ADDRESS_DIR "/run/bulkhead-shim"

/* "unix://PATH", for the sandbox of this id. The caller frees it. */
char *address_of(const struct invocation *invocation, const char *sandbox_id);

/* Each returns a socket. An address may lack its "unix://". */
int address_connect(const char *address, struct bh_err *err);
int address_listen(const char *address, struct bh_err *err);

void address_remove(const char *address);

/* BUNDLE/address, from which callers reconnect after a restart. The caller frees *out. */
int address_save(const char *bundle, const char *address, struct bh_err *err);
int address_load(const char *bundle, char **out, struct bh_err *err);
