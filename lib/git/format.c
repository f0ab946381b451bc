/* The ids of git's objects, and the formats of commits and trees. */
#include <openssl/evp.h>
#include <stdio.h>

#include "git/objects.h"

#define SHA1_DIGITS 40
#define SHA256_DIGITS 64
#define DIGITS "0123456789abcdef"

static struct git_id id_of_bytes(const uint8_t *bytes, size_t size)
{
	struct git_id id = { 0 };

	for (size_t i = 0; i < size; i++) {
		id.text[2 * i] = DIGITS[bytes[i] >> 4];
		id.text[2 * i + 1] = DIGITS[bytes[i] & 0xf];
	}
	return id;
}

struct git_id git_hash(const struct git_id *like, const char *type, const void *data, size_t size)
{
	const EVP_MD *function =
		like && strlen(like->text) == SHA1_DIGITS ? EVP_sha1() : EVP_sha256();
	EVP_MD_CTX *context = EVP_MD_CTX_new();
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned digest_size = 0;
	char header[64];

	snprintf(header, sizeof(header), "%s %zu", type, size);
	if (!context || !EVP_DigestInit(context, function) ||
	    !EVP_DigestUpdate(context, header, strlen(header) + 1) ||
	    !EVP_DigestUpdate(context, data, size) ||
	    !EVP_DigestFinal(context, digest, &digest_size))
		abort();
	EVP_MD_CTX_free(context);
	return id_of_bytes(digest, digest_size);
}

const char *git_parse_id(const char *text, struct git_id *out)
{
	size_t size = text ? strspn(text, DIGITS) : 0;

	if (size != SHA1_DIGITS && size != SHA256_DIGITS)
		return NULL;
	*out = (struct git_id){ 0 };
	memcpy(out->text, text, size);
	return text + size;
}

bool git_parse_commit(const char *text, struct git_commit *out)
{
	const char *rest = git_parse_id(bh_skip_prefix(text, "tree "), &out->tree), *parent;

	for (out->parent_count = 0; rest && (parent = bh_skip_prefix(rest, "\nparent "));) {
		if (out->parent_count == GIT_PARENTS_MAX)
			return false;
		rest = git_parse_id(parent, &out->parents[out->parent_count++]);
	}
	return rest != NULL;
}

bool git_search_tree(struct bh_reader tree, size_t id_size, const char *name, struct git_entry *out)
{
	*out = (struct git_entry){ 0 };
	while (tree.left > 0) {
		const char *line = bh_read_string(&tree);
		const uint8_t *id = bh_read_view(&tree, id_size);
		const char *space = tree.overrun ? NULL : strchr(line, ' ');

		if (!space)
			return false;
		if (bh_streq(space + 1, name)) {
			*out = (struct git_entry){ strtoul(line, NULL, 8),
						   id_of_bytes(id, id_size) };
			break;
		}
	}
	return true;
}
