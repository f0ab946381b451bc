#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "gate.h"
#include "java.h"
#include "seed.h"

#define DAY_S (24L * 60 * 60)
#define KEY_SIZE GATE_SECRET_SIZE
#define VALID_DAYS 800 /* some clients reject a longer life */

BH_DEFINE_AUTO(X509 *, X509_free)
BH_DEFINE_AUTO(BIO *, BIO_free_all)

/* What authority_prepare leaves for set_up. */
static uint8_t authority_seed[KEY_SIZE];
static BIO *roots_file;
static bool serves_tenant;

static EVP_PKEY *authority_key, *server_key;
static X509 *authority;
static int root_count;
static SSL_CTX *as_server, *as_client;

static int tls_fail(struct bh_err *err, const char *doing)
{
	return bh_refuse(err, EPROTO, "%s: %s", doing,
			 ERR_reason_error_string(ERR_peek_last_error()) ?: "the connection ended");
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	X509_EXTENSION *extension;
	X509V3_CTX context;
	bool added;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
	added = extension && X509_add_ext(certificate, extension, -1);
	X509_EXTENSION_free(extension);
	return added;
}

struct extension {
	int nid;
	const char *value;
};

/*
 * Issues a certificate, signed by the authority. If there is none yet, it is the authority's own.
 */
static X509 *issue(EVP_PKEY *key, const char *title, const struct extension *extensions)
{
	bh_auto(X509_freep) X509 *certificate = X509_new();
	X509 *issuer = authority ?: certificate;
	uint64_t serial;
	bool made =
		certificate && RAND_bytes((uint8_t *)&serial, sizeof(serial)) == 1 &&
		X509_set_version(certificate, X509_VERSION_3) &&
		ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
		X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_S) &&
		X509_gmtime_adj(X509_getm_notAfter(certificate), VALID_DAYS * DAY_S) &&
		X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
					   (const uint8_t *)title, -1, -1, 0) &&
		X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
		X509_set_pubkey(certificate, key) &&
		add_extension(certificate, issuer, NID_subject_key_identifier, "hash") &&
		add_extension(certificate, issuer, NID_authority_key_identifier, "keyid:always");

	for (; made && extensions->nid; extensions++)
		made = add_extension(certificate, issuer, extensions->nid, extensions->value);
	return made && X509_sign(certificate, authority_key, EVP_sha256()) ? bh_take(&certificate)
									   : NULL;
}

/*
 * Returns the P-256 key that has a seed as its secret. A restored guest's processes have loaded the
 * earlier gate's certificate, and go on trusting one with the same name and key.
 */
static EVP_PKEY *key_from(const uint8_t seed[static KEY_SIZE])
{
	/* This is RFC 5915's ECPrivateKey. OpenSSL computes the public half. */
	struct {
		uint8_t head[7], secret[KEY_SIZE], curve[12];
	} der = {
		.head = { 0x30, 0x31, 0x02, 0x01, 0x01, 0x04, KEY_SIZE },
		.curve = { 0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07 },
	};
	const uint8_t *cursor = der.head;

	memcpy(der.secret, seed, KEY_SIZE);
	der.secret[0] &= 0x7f; /* keeps it below the curve's order */
	return d2i_PrivateKey(EVP_PKEY_EC, NULL, &cursor, sizeof(der));
}

static int choose_seed(const Gate__Rules *rules, struct bh_err *err)
{
	if (rules->has_authority_salt)
		return seed_derive(GATE_FD_CONTROL, &rules->authority_salt, authority_seed, err);
	if (rules->authority_seed.len == KEY_SIZE)
		memcpy(authority_seed, rules->authority_seed.data, KEY_SIZE);
	else if (RAND_priv_bytes(authority_seed, KEY_SIZE) != 1)
		return tls_fail(err, "get random bytes");
	return 0;
}

/*
 * Makes the authority, whose name constraints let it vouch only for the hosts that have secrets. A
 * tenant's has none, since programs load it before the tenant names its hosts.
 */
static bool make_authority(void)
{
	const Policy__Packed *policy = policy_contents(gate_policy);
	bh_auto(bh_buf_free) struct bh_buf hosts = { 0 };
	struct policy_rule rule;
	struct bh_err err;

	for (size_t i = 0; !serves_tenant && i < policy->n_injections; i++)
		if (policy_rule_parse(policy->injections[i]->host, &rule, &err) == 0)
			bh_buf_printf(&hosts, "%spermitted;DNS:%s", hosts.size ? "," : "",
				      rule.name);
	authority_key = key_from(authority_seed);
	server_key = EVP_EC_gen("P-256");
	if (!authority_key || !server_key)
		return false;
	authority = issue(authority_key, "bulkhead sandbox authority",
			  (struct extension[]){
				  { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
				  { NID_key_usage, "critical,keyCertSign" },
				  { serves_tenant ? 0 : NID_name_constraints, bh_buf_text(&hosts) },
				  { 0 } });
	return authority;
}

static SSL_CTX *new_context(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());

	if (!context)
		return NULL;
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE |
					  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
					  SSL_MODE_RELEASE_BUFFERS);
	return context;
}

/* Gives the guest the protocol that authority_accept was told, which the guest has offered. */
static int select_protocol(SSL *tls, const uint8_t **out, uint8_t *size, const uint8_t *offered,
			   unsigned offered_size, void *unused)
{
	const uint8_t *protocol = SSL_get_app_data(tls);

	if (!protocol)
		return SSL_TLSEXT_ERR_NOACK;
	*size = protocol[0];
	*out = protocol + 1;
	return SSL_TLSEXT_ERR_OK;
}

static int describe_authority(Gate__Authority **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Gate__Authority *described =
		bh_message_new(&gate__authority__descriptor);
	STACK_OF(X509) *roots = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(as_client));
	bh_auto(BIO_free_allp) BIO *text = BIO_new(BIO_s_mem());
	bool written = roots && X509_add_cert(roots, authority, X509_ADD_FLAG_UP_REF) &&
		       java_write_trust_store(roots, &described->java_store) &&
		       PEM_write_bio_X509(text, authority);
	char *data = NULL;
	long size;

	sk_X509_pop_free(roots, X509_free);
	if (!written)
		return tls_fail(err, "write the sandbox's trusted certificates");
	size = BIO_get_mem_data(text, &data);
	described->pem = bh_format("%.*s", (int)size, data);
	*out = bh_take(&described);
	return 0;
}

/* Returns how many it has found. */
static int load_roots(X509_STORE *store)
{
	bh_auto(BIO_free_allp) BIO *file = bh_take(&roots_file);
	STACK_OF(X509_INFO) *found = file ? PEM_X509_INFO_read_bio(file, NULL, NULL, "") : NULL;
	int count = 0;

	for (int i = 0; i < sk_X509_INFO_num(found); i++) {
		X509 *root = sk_X509_INFO_value(found, i)->x509;

		count += root && X509_STORE_add_cert(store, root);
	}
	sk_X509_INFO_pop_free(found, X509_INFO_free);
	return count;
}

/* Parsing the roots takes longer than restoring a guest, so this waits until it is needed. */
static int set_up(struct bh_err *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bh_guard(&lock);

	if (authority)
		return 0;
	as_server = as_server ?: new_context();
	as_client = as_client ?: new_context();
	if (!as_server || !as_client || !make_authority())
		return tls_fail(err, "make the sandbox's certificate authority");
	SSL_CTX_set_alpn_select_cb(as_server, select_protocol, NULL);
	SSL_CTX_set_verify(as_client, SSL_VERIFY_PEER, NULL);
	root_count = load_roots(SSL_CTX_get_cert_store(as_client));
	return 0;
}

static int lack_roots(const char *place, struct bh_err *err)
{
	return bh_refuse(
		err, EPROTO,
		"found no trusted certificates in %s: install ca-certificates, or set SSL_CERT_FILE",
		place);
}

int authority_prepare(const Gate__Rules *rules, Gate__Authority **out, struct bh_err *err)
{
	const char *roots = rules->trust_file ?: X509_get_default_cert_file();

	if (choose_seed(rules, err) < 0)
		return bh_err_result(err);
	OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);
	roots_file = BIO_new_file(roots, "re");
	serves_tenant = policy_has_tenant(gate_policy);
	if (rules->is_trusted)
		return 0;
	if (set_up(err) < 0)
		return bh_err_result(err);
	if (root_count == 0 && policy_contents(gate_policy)->n_injections > 0)
		return lack_roots(roots, err);
	return describe_authority(out, err);
}

static X509 *issue_for(const char *name)
{
	bh_auto(bh_freep) char *alternative = bh_format("DNS:%s", name);

	return issue(server_key, "bulkhead gate",
		     (struct extension[]){ { NID_basic_constraints, "critical,CA:FALSE" },
					   { NID_key_usage, "critical,digitalSignature" },
					   { NID_ext_key_usage, "serverAuth" },
					   { NID_subject_alt_name, alternative },
					   { 0 } });
}

int authority_accept(struct channel *guest, const char *name, const struct bh_buf *hello,
		     const char *protocol, struct bh_err *err)
{
	bh_auto(X509_freep) X509 *certificate = NULL;

	if (set_up(err) < 0)
		return bh_err_result(err);
	certificate = issue_for(name);
	if (!certificate || !channel_start_tls(guest, as_server) ||
	    !SSL_use_cert_and_key(guest->tls, certificate, server_key, NULL, 1))
		return tls_fail(err, "make a certificate");
	guest->replay = (struct bh_reader){ hello->data, hello->size };
	SSL_set_app_data(guest->tls, protocol);
	SSL_set_accept_state(guest->tls);
	if (channel_handshake(guest) < 0)
		return tls_fail(err,
				"the client did not accept the sandbox's certificate authority");
	return 0;
}

static const char *agreed_protocol(const SSL *tls)
{
	const uint8_t *name;
	unsigned size;

	/* The server's choice must be one of the two that can be offered. */
	SSL_get0_alpn_selected(tls, &name, &size);
	if (size == 0)
		return NULL;
	return size == strlen("h2") && memcmp(name, "h2", size) == 0 ? TLS_ALPN_HTTP_2
								     : TLS_ALPN_HTTP_1;
}

int authority_connect(struct channel *server, const struct tls_hello *hello, const char **protocol,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *offer =
		bh_format("%s%s", hello->offers_http_2 ? TLS_ALPN_HTTP_2 : "",
			  hello->offers_http_1 ? TLS_ALPN_HTTP_1 : "");
	const char *name = hello->name;
	long verified;

	if (set_up(err) < 0)
		return bh_err_result(err);
	if (root_count == 0)
		return lack_roots("the host's file of them", err);
	if (!channel_start_tls(server, as_client) || !SSL_set_tlsext_host_name(server->tls, name) ||
	    !SSL_set1_host(server->tls, name) ||
	    SSL_set_alpn_protos(server->tls, (uint8_t *)offer, strlen(offer)) != 0)
		return tls_fail(err, "start TLS");
	SSL_set_connect_state(server->tls);
	if (channel_handshake(server) == 0) {
		*protocol = agreed_protocol(server->tls);
		return 0;
	}
	verified = SSL_get_verify_result(server->tls);
	if (verified != X509_V_OK)
		return bh_refuse(err, EPROTO, "the certificate of %s is not trusted: %s", name,
				 X509_verify_cert_error_string(verified));
	return tls_fail(err, "start TLS with the server");
}
