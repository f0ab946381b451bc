/*
 * The key of the gate's CA in a sandbox that can be saved. A restored guest trusts the earlier
 * gate, so the key is made anew from a salt in the snapshot and a secret of the host's.
 */
#pragma once

#include "network/network.h"
#include "sandbox/sandbox.h"
#include "sandbox/saved.pb-c.h"

struct gate_key {
	uint8_t salt[SANDBOX_SECRET_SIZE];
	bool is_mask;			     /* the salt is not hashed: see saved.proto */
	uint8_t secret[SANDBOX_SECRET_SIZE]; /* wiped once the gate has it */
};

/* Takes the salt from a snapshot. Returns false if that has none. */
bool gate_key_load(struct gate_key *key, const Saved__Sandbox *saved);

/* Lends the salt to a snapshot. */
void gate_key_save(struct gate_key *key, Saved__Sandbox *saved);

/* Call it once the salt is set. */
void gate_key_set_secret(struct gate_key *key,
			 const uint8_t host_secret[static SANDBOX_SECRET_SIZE]);

struct network_key gate_key_for_network(const struct gate_key *key);
