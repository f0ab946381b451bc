/* API keys, and the other secrets that callers prove themselves with. */
#pragma once

#include "base/err.h"
#include "protocol/serve.pb-c.h"

/* A key is known by its digest, which is also the owner of what it makes. Starts as { 0 }. */
struct keys {
	char **owners;
	size_t count;
};

/* Reads a file that has a key on each line. */
int keys_load(const char *path, struct keys *out, struct bh_err *err);

/* Gives the key in a file, which is made if it is missing. The caller frees *key. */
int keys_load_own(const char *path, struct keys *out, char **key, struct bh_err *err);

void keys_free(struct keys *keys);

/* Returns the owner of a key, or NULL. */
const char *keys_find(const struct keys *keys, const char *key);
bool keys_has_owner(const struct keys *keys, const char *owner);

/* Each returns text that the caller frees. */
char *keys_digest(const void *data, size_t size);
char *keys_new_token(void);
char *keys_new_id(void);

/* Makes each new id end in that number. Call it before any thread starts. */
void keys_name_replica(uint32_t number);

/* Compares in constant time. given may be NULL. */
bool keys_token_matches(const char *token, const char *given);

/* Whether a URL was signed with a token. This does not look at the time. */
bool keys_signature_matches(const char *token, const Serve__Signature *signature);
