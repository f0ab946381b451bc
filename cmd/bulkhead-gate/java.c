#include "java.h"

#include <openssl/pkcs12.h>

#include "base/alloc.h"

/* Java trusts only a certificate that has this attribute, which says what it is trusted for. */
#define TRUSTED_KEY_USAGE "2.16.840.1.113894.746875.1.1"

static bool add_root(STACK_OF(PKCS12_SAFEBAG) * *bags, X509 *root, int number)
{
	bh_auto(bh_freep) char *alias = bh_format("root %d", number);
	PKCS12_SAFEBAG *bag = PKCS12_add_cert(bags, root);
	STACK_OF(X509_ATTRIBUTE) * attributes;

	if (!bag || (!X509_alias_get0(root, NULL) && !PKCS12_add_friendlyname(bag, alias, -1)))
		return false;
	/* OpenSSL 3.0 has no call that adds any attribute to a bag, but the name has made the list.
	 */
	attributes = (STACK_OF(X509_ATTRIBUTE) *)PKCS12_SAFEBAG_get0_attrs(bag);
	return X509at_add1_attr_by_txt(&attributes, TRUSTED_KEY_USAGE, V_ASN1_OBJECT,
				       (uint8_t *)OBJ_nid2obj(NID_anyExtendedKeyUsage), -1);
}

static PKCS12 *make_store(const STACK_OF(X509) * roots)
{
	STACK_OF(PKCS12_SAFEBAG) *bags = NULL;
	STACK_OF(PKCS7) *safes = NULL;
	PKCS12 *store = NULL;
	bool added = true;

	for (int i = 0; added && i < sk_X509_num(roots); i++)
		added = add_root(&bags, sk_X509_value(roots, i), i);
	if (added && PKCS12_add_safe(&safes, bags, -1, 0, NULL))
		store = PKCS12_add_safes(safes, 0);
	sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
	sk_PKCS7_pop_free(safes, PKCS7_free);
	return store;
}

bool java_write_trust_store(const STACK_OF(X509) * roots, ProtobufCBinaryData *out)
{
	PKCS12 *store = make_store(roots);
	int size = store ? i2d_PKCS12(store, NULL) : -1;

	if (size > 0) {
		*out = (ProtobufCBinaryData){ size, bh_alloc(size, 1) };
		i2d_PKCS12(store, &(uint8_t *){ out->data });
	}
	PKCS12_free(store);
	return size > 0;
}
