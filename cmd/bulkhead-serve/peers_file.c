#include "peers_file.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/file.h"
#include "protocol/serve_launch.h"

#define SPACES " \t\r\n"
#define SECRET_LENGTH_MIN 32

static int copy_text(const struct bh_buf *file, char **out, struct bh_err *err)
{
	const char *text = bh_buf_text(file);

	if (strlen(text) != file->size)
		return bh_refuse(err, EINVAL, "it holds a NUL: save it as UTF-8");
	*out = bh_strdup(bh_skip_prefix(text, BH_BYTE_ORDER_MARK) ?: text);
	return 0;
}

static bool parse_number(const char *text, unsigned long most, unsigned long *out)
{
	*out = strtoul(text, NULL, 10);
	return *text && !text[strspn(text, "0123456789")] && *out <= most;
}

static bool parse_address(const char *text, struct peer *peer)
{
	const char *colon = strrchr(text, ':');
	struct in6_addr address;
	unsigned long port;

	if (!colon || !parse_number(colon + 1, UINT16_MAX, &port) || port == 0)
		return false;
	peer->port = port;
	if (text[0] != '[' || colon[-1] != ']')
		return bh_hostname_parse(text, colon - text, peer->host);
	snprintf(peer->host, sizeof(peer->host), "%.*s", (int)(colon - text - 2), text + 1);
	return inet_pton(AF_INET6, peer->host, &address) == 1;
}

const struct peer *peers_find(const struct peers *peers, uint32_t number)
{
	for (size_t i = 0; i < peers->count; i++)
		if (peers->items[i].number == number)
			return &peers->items[i];
	return NULL;
}

static int add_line(struct peers *peers, char *line, struct bh_err *err)
{
	char *rest, *first = strtok_r(line, SPACES, &rest), *second = strtok_r(NULL, SPACES, &rest);
	struct peer peer = { 0 };
	unsigned long number;

	if (!first)
		return 0;
	if (!second || strtok_r(NULL, SPACES, &rest) ||
	    !parse_number(first, SERVE_REPLICA_MAX, &number) || !parse_address(second, &peer))
		return bh_refuse(
			err, EINVAL,
			"expected a number up to %d and HOST:PORT, such as 0 10.0.0.5:3001",
			SERVE_REPLICA_MAX);
	peer.number = number;
	if (peers_find(peers, peer.number))
		return bh_refuse(err, EINVAL, "replica %u has a line already", peer.number);
	peers->items = bh_realloc(peers->items, peers->count + 1, sizeof(peer));
	peers->items[peers->count++] = peer;
	return 0;
}

static int compare(const void *a, const void *b)
{
	return (int)((const struct peer *)a)->number - (int)((const struct peer *)b)->number;
}

int peers_parse(const struct bh_buf *text, struct peers *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = NULL;
	unsigned number = 1;

	if (copy_text(text, &copy, err) < 0)
		return bh_err_result(err);
	for (char *line, *rest = copy; (line = strsep(&rest, "\n")); number++)
		if (add_line(out, strsep(&line, "#"), err) < 0)
			return bh_wrap(err, "line %u", number);
	if (out->count > 0)
		qsort(out->items, out->count, sizeof(struct peer), compare);
	return 0;
}

void peers_free(struct peers *peers)
{
	free(peers->items);
	*peers = (struct peers){ 0 };
}

int peers_parse_secret(const struct bh_buf *text, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = NULL;
	char *secret, *rest;

	if (copy_text(text, &copy, err) < 0)
		return bh_err_result(err);
	secret = strtok_r(copy, SPACES, &rest);
	if (!secret || strlen(secret) < SECRET_LENGTH_MIN || strtok_r(NULL, SPACES, &rest))
		return bh_refuse(
			err, EINVAL,
			"expected one word of %d characters or more: make it with openssl rand -hex 32",
			SECRET_LENGTH_MIN);
	*out = bh_strdup(secret);
	return 0;
}
