#include "digest.h"

#include <stdio.h>

EVP_MD_CTX *digest_new(void)
{
	EVP_MD_CTX *digest = EVP_MD_CTX_new();

	if (!digest || !EVP_DigestInit_ex(digest, EVP_sha256(), NULL))
		abort();
	return digest;
}

bool digest_matches(EVP_MD_CTX *digest, const char *expected)
{
	uint8_t sum[DIGEST_DIGITS / 2];
	char digits[DIGEST_DIGITS + 1];

	if (!EVP_DigestFinal_ex(digest, sum, NULL))
		return false;
	for (size_t i = 0; i < sizeof(sum); i++)
		snprintf(digits + 2 * i, 3, "%02x", sum[i]);
	return bh_streq(bh_skip_prefix(expected, DIGEST_PREFIX), digits);
}

bool digest_is_well_formed(const char *text)
{
	const char *digits = bh_skip_prefix(text, DIGEST_PREFIX);

	return digits && strspn(digits, "0123456789abcdef") == DIGEST_DIGITS &&
	       digits[DIGEST_DIGITS] == '\0';
}
