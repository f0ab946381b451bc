#include <openssl/pkcs12.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "java.h"
#include "seed.h"
#include "unit.h"

static int derive(size_t secret_size, uint8_t seed[static GATE_SECRET_SIZE])
{
	bh_auto(bh_fds_close) struct bh_fds ends = { 2 };
	uint8_t secret[GATE_SECRET_SIZE], salt[GATE_SECRET_SIZE];
	struct bh_err err;

	memset(secret, 'k', sizeof(secret));
	memset(salt, 's', sizeof(salt));
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.fd), 0);
	bh_send(ends.fd[0], secret, secret_size, NULL, 0);
	return seed_derive(ends.fd[1], &(ProtobufCBinaryData){ sizeof(salt), salt }, seed, &err);
}

/* Stored snapshots depend on this value, which Python's hmac gives too. */
static void the_seed_is_a_keyed_hash_of_the_salt(void **unused)
{
	uint8_t seed[GATE_SECRET_SIZE];

	assert_int_equal(derive(GATE_SECRET_SIZE, seed), 0);
	assert_memory_equal(seed,
			    "\xa1\x6b\x38\x0b\xad\xa9\x0d\x4a\xe0\x6d\x05\x9c\x3d\xe7\x2a\xeb"
			    "\x24\x79\x5c\x84\xb9\xe5\xdb\x7e\x5a\xf1\xa4\x52\xc3\x2e\x9c\x8d",
			    sizeof(seed));
	assert_int_equal(derive(GATE_SECRET_SIZE - 1, seed), -EPROTO);
}

static X509 *make_root(void)
{
	EVP_PKEY *key = EVP_EC_gen("P-256");
	X509 *root = X509_new();

	X509_gmtime_adj(X509_getm_notBefore(root), 0);
	X509_gmtime_adj(X509_getm_notAfter(root), 0);
	assert_true(X509_set_pubkey(root, key) && X509_sign(root, key, EVP_sha256()));
	EVP_PKEY_free(key);
	return root;
}

static size_t occurrences(const ProtobufCBinaryData *store, const char *bytes)
{
	size_t count = 0;

	for (size_t at = 0; at + strlen(bytes) <= store->len; at++)
		count += memcmp(store->data + at, bytes, strlen(bytes)) == 0;
	return count;
}

static void javas_store_needs_no_password_and_marks_each_root_as_trusted(void **unused)
{
	STACK_OF(X509) *roots = sk_X509_new_null(), *found = NULL;
	ProtobufCBinaryData bytes;
	PKCS12 *store;

	sk_X509_push(roots, make_root());
	sk_X509_push(roots, make_root());
	assert_true(java_write_trust_store(roots, &bytes));
	store = d2i_PKCS12(NULL, &(const uint8_t *){ bytes.data }, (long)bytes.len);
	assert_true(PKCS12_parse(store, NULL, NULL, NULL, &found));
	assert_int_equal(sk_X509_num(found), 2);
	assert_int_equal(X509_cmp(sk_X509_value(found, 1), sk_X509_value(roots, 1)), 0);
	assert_int_equal(occurrences(&bytes, "\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"),
			 2);
	sk_X509_pop_free(roots, X509_free);
	sk_X509_pop_free(found, X509_free);
	PKCS12_free(store);
	free(bytes.data);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_seed_is_a_keyed_hash_of_the_salt),
		cmocka_unit_test(javas_store_needs_no_password_and_marks_each_root_as_trusted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
