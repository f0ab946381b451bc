#include "keys.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/file.h"
#include "protocol/serve_launch.h"

#define FILE_SIZE_MAX (16 * BH_MIB)
#define DIGEST_SIZE 16
#define TOKEN_SIZE 20 /* as in E2B's keys */
#define SPACES " \t\r"

static char *to_hex(const uint8_t *bytes, size_t size)
{
	struct bh_buf text = { 0 };

	for (size_t i = 0; i < size; i++)
		bh_buf_printf(&text, "%02x", bytes[i]);
	return (char *)text.data;
}

char *keys_digest(const void *data, size_t size)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	return to_hex(SHA256(data, size, digest), DIGEST_SIZE);
}

static void draw(uint8_t *out, size_t size)
{
	if (TEMP_FAILURE_RETRY(getrandom(out, size, 0)) != (ssize_t)size)
		abort();
}

char *keys_new_token(void)
{
	uint8_t bytes[TOKEN_SIZE];

	draw(bytes, sizeof(bytes));
	return to_hex(bytes, sizeof(bytes));
}

static char id_suffix[sizeof("4294967295")];

void keys_name_replica(uint32_t number)
{
	snprintf(id_suffix, sizeof(id_suffix), "%u", number);
}

/* It is a host name too, so it starts with a letter. */
char *keys_new_id(void)
{
	static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz234567";
	char id[SERVE_ID_LENGTH + 1] = "i";
	uint8_t bytes[SERVE_ID_LENGTH];

	draw(bytes, sizeof(bytes));
	for (size_t i = 1; i < SERVE_ID_LENGTH; i++)
		id[i] = alphabet[bytes[i] % (sizeof(alphabet) - 1)];
	return bh_format("%s%s", id, id_suffix);
}

bool keys_token_matches(const char *token, const char *given)
{
	return given && strlen(given) == strlen(token) &&
	       CRYPTO_memcmp(given, token, strlen(token)) == 0;
}

bool keys_signature_matches(const char *token, const Serve__Signature *signature)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char expected[2 * SHA256_DIGEST_LENGTH] = "v1_";

	bh_buf_printf(&text, "%s:%s:%s:%s", signature->path, signature->writes ? "write" : "read",
		      signature->user, token);
	if (signature->has_expiry_s)
		bh_buf_printf(&text, ":%" PRId64, signature->expiry_s);
	EVP_EncodeBlock((uint8_t *)expected + strlen(expected),
			SHA256(text.data, text.size, digest), sizeof(digest));
	*strchrnul(expected, '=') = '\0';
	return keys_token_matches(expected, signature->value);
}

bool keys_has_owner(const struct keys *keys, const char *owner)
{
	for (size_t i = 0; i < keys->count; i++)
		if (bh_streq(keys->owners[i], owner))
			return true;
	return false;
}

const char *keys_find(const struct keys *keys, const char *key)
{
	bh_auto(bh_freep) char *owner = keys_digest(key, strlen(key));

	for (size_t i = 0; i < keys->count; i++)
		if (keys_token_matches(keys->owners[i], owner))
			return keys->owners[i];
	return NULL;
}

void keys_free(struct keys *keys)
{
	while (keys->count > 0)
		free(keys->owners[--keys->count]);
	free(bh_take(&keys->owners));
}

static char *trim(char *line)
{
	for (size_t length = strlen(line); length > 0 && strchr(SPACES, line[length - 1]);)
		line[--length] = '\0';
	return line + strspn(line, SPACES);
}

static int add_key(struct keys *keys, const char *key, struct bh_err *err)
{
	bh_auto(bh_freep) char *owner = keys_digest(key, strlen(key));

	for (const char *c = key; *c; c++)
		if (!isgraph((unsigned char)*c))
			return bh_refuse(
				err, EINVAL,
				"a key is printable ASCII with no spaces, alone on its line");
	bh_strings_add(&keys->owners, &keys->count, owner);
	return 0;
}

static int load(const char *path, struct keys *out, char **last, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	unsigned number = 1;
	char *rest;

	if (bh_read_file(AT_FDCWD, path, FILE_SIZE_MAX, &text, err) < 0)
		return bh_err_result(err);
	if (strlen(bh_buf_text(&text)) != text.size)
		return bh_refuse(err, EINVAL, "%s holds a NUL: save it as UTF-8", path);
	rest = (char *)bh_skip_prefix(bh_buf_text(&text), BH_BYTE_ORDER_MARK) ?: (char *)text.data;
	for (char *line; (line = strsep(&rest, "\n")); number++) {
		line = trim(line);
		if (!*line || *line == '#')
			continue;
		if (add_key(out, line, err) < 0)
			return bh_wrap(err, "%s: line %u", path, number);
		free(*last);
		*last = bh_strdup(line);
	}
	return out->count > 0 ? 0
			      : bh_refuse(err, EINVAL, "%s has no key: put one on a line", path);
}

int keys_load(const char *path, struct keys *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *last = NULL;

	return load(path, out, &last, err);
}

int keys_load_own(const char *path, struct keys *out, char **key, struct bh_err *err)
{
	bh_auto(bh_freep) char *token = keys_new_token();
	bh_auto(bh_freep) char *line = bh_format("e2b_%s\n", token);

	if (access(path, F_OK) < 0 &&
	    bh_replace_file_synced(path, line, strlen(line), 0600, err) < 0)
		return bh_err_result(err);
	return load(path, out, key, err);
}
