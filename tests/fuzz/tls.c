/*
 * The gate must see in a hello the name that a server will see, so OpenSSL's server reads each one
 * too. Where the bytes are cut on their way must not matter either.
 */
#include <assert.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/buffer.h"
#include "fuzz.h"
#include "tls.h"

struct verdict {
	int result;
	char name[BH_HOSTNAME_SIZE];
};

static SSL_CTX *server;

/* RFC 6066: the list's size, the type 0, the name's size, and the name. */
static bool is_one_name(const uint8_t *list, size_t size, char name[static BH_HOSTNAME_SIZE])
{
	return size >= 5 && (size_t)(list[0] << 8 | list[1]) == size - 2 && list[2] == 0 &&
	       (size_t)(list[3] << 8 | list[4]) == size - 5 &&
	       bh_hostname_parse(list + 5, size - 5, name);
}

static int note_hello(SSL *ssl, int *alert, void *unused)
{
	struct verdict *verdict = SSL_get_app_data(ssl);
	const uint8_t *list;
	size_t size;

	verdict->result = 0;
	if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &size) &&
	    !is_one_name(list, size, verdict->name))
		verdict->result = -EBADMSG;
	return SSL_CLIENT_HELLO_RETRY;
}

/* The result is -EAGAIN if OpenSSL found no whole hello that it would take. */
static struct verdict ask_openssl(const uint8_t *data, size_t size)
{
	struct verdict verdict = { .result = -EAGAIN };
	SSL *ssl = SSL_new(server);

	SSL_set_app_data(ssl, &verdict);
	SSL_set_bio(ssl, BIO_new_mem_buf(data, (int)size), BIO_new(BIO_s_null()));
	SSL_accept(ssl);
	SSL_free(ssl);
	ERR_clear_error();
	return verdict;
}

static struct verdict ask_gate(const uint8_t *data, size_t size)
{
	struct tls_hello hello;
	struct verdict verdict = { tls_hello_parse(data, size, &hello) };

	memcpy(verdict.name, hello.name, sizeof(hello.name));
	return verdict;
}

static bool agree(struct verdict a, struct verdict b)
{
	return a.result == b.result && (a.result < 0 || bh_streq(a.name, b.name));
}

/* Sends what the first record holds in two, the first of which has one byte. */
static void check_split_record(const uint8_t *data, size_t size, struct verdict whole)
{
	bh_auto(bh_buf_free) struct bh_buf split = { 0 };
	size_t rest = (data[3] << 8 | data[4]) - 1;
	const uint8_t start[] = { data[0], data[1], data[2], 0,		1,   data[5],
				  data[0], data[1], data[2], rest >> 8, rest };

	bh_buf_append(&split, start, sizeof(start));
	bh_buf_append(&split, data + 6, size - 6);
	assert(split.size > TLS_HELLO_SIZE_MAX || agree(ask_gate(split.data, split.size), whole));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	server = SSL_CTX_new(TLS_server_method());
	assert(server);
	SSL_CTX_set_client_hello_cb(server, note_hello, NULL);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct verdict ours = ask_gate(data, size), early, theirs;

	if (size < 6 || size >= TLS_HELLO_SIZE_MAX || data[0] != TLS_RECORD_HANDSHAKE)
		return 0;
	early = ask_gate(data, size * data[size - 1] / 256);
	assert(early.result == -EAGAIN || agree(early, ours));
	if (ours.result == 0 && (data[3] || data[4]))
		check_split_record(data, size, ours);
	/* Each refuses some hellos that the other takes, and a refusal shows a server no name. */
	theirs = ask_openssl(data, size);
	assert(theirs.result == -EAGAIN || tls_begins(data, size) == 1);
	assert(theirs.result == -EAGAIN || ours.result == -EBADMSG || agree(ours, theirs));
	return 0;
}
