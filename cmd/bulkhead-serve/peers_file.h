/* The texts of --peers and --peer-secret. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"
#include "base/hostname.h"

struct peer {
	uint32_t number;
	char host[BH_HOSTNAME_SIZE]; /* a name, or an address with no brackets */
	uint16_t port;
};

/* In the order of their numbers. Starts as { 0 }. */
struct peers {
	struct peer *items;
	size_t count;
};

int peers_parse(const struct bh_buf *text, struct peers *out, struct bh_err *err);
void peers_free(struct peers *peers);

/* Returns NULL if none has that number. */
const struct peer *peers_find(const struct peers *peers, uint32_t number);

/* The caller frees *out. */
int peers_parse_secret(const struct bh_buf *text, char **out, struct bh_err *err);
