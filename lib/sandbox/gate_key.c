#include "sandbox/gate_key.h"

bool gate_key_load(struct gate_key *key, const Saved__Sandbox *saved)
{
	const ProtobufCBinaryData *salt =
		saved->has_hashed_salt ? &saved->hashed_salt : &saved->authority_salt;

	if (salt->len != sizeof(key->salt))
		return false;
	memcpy(key->salt, salt->data, salt->len);
	key->is_mask = !saved->has_hashed_salt;
	return true;
}

void gate_key_save(struct gate_key *key, Saved__Sandbox *saved)
{
	const ProtobufCBinaryData salt = { sizeof(key->salt), key->salt };

	saved->has_hashed_salt = !key->is_mask;
	*(key->is_mask ? &saved->authority_salt : &saved->hashed_salt) = salt;
}

void gate_key_set_secret(struct gate_key *key,
			 const uint8_t host_secret[static SANDBOX_SECRET_SIZE])
{
	for (size_t i = 0; i < SANDBOX_SECRET_SIZE; i++)
		key->secret[i] = host_secret[i] ^ (key->is_mask ? key->salt[i] : 0);
}

struct network_key gate_key_for_network(const struct gate_key *key)
{
	return (struct network_key){ key->secret, key->is_mask ? NULL : key->salt };
}
