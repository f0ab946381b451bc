/* SHA-256 digests, written as images write them. */
#pragma once

#include <openssl/evp.h>

#include "base/macro.h"

#define DIGEST_PREFIX "sha256:"
#define DIGEST_DIGITS 64

BH_DEFINE_AUTO(EVP_MD_CTX *, EVP_MD_CTX_free)

/* Feed it with EVP_DigestUpdate. The first call reads OpenSSL's configuration. */
EVP_MD_CTX *digest_new(void);

/* Ends the digest, and compares it with one such as "sha256:9f86...". */
bool digest_matches(EVP_MD_CTX *digest, const char *expected);

bool digest_is_well_formed(const char *text);
