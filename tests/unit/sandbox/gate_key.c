#include "sandbox/gate_key.h"

#include "unit.h"

static struct network_key restore(const Saved__Sandbox *saved, struct gate_key *key)
{
	assert_true(gate_key_load(key, saved));
	gate_key_set_secret(key, (uint8_t[SANDBOX_SECRET_SIZE]){ 0x0f });
	return gate_key_for_network(key);
}

static void a_new_snapshot_has_a_salt_for_the_gate_to_hash(void **unused)
{
	struct gate_key first = { { 0x33 } }, second;
	Saved__Sandbox saved = SAVED__SANDBOX__INIT;
	struct network_key given;

	assert_false(gate_key_load(&second, &saved));
	gate_key_save(&first, &saved);
	assert_int_equal(saved.authority_salt.len, 0);
	given = restore(&saved, &second);
	assert_int_equal(given.salt[0], 0x33);
	assert_int_equal(given.secret[0], 0x0f);
}

static void a_snapshot_with_a_mask_keeps_its_key_and_so_do_its_copies(void **unused)
{
	Saved__Sandbox old = SAVED__SANDBOX__INIT, copy = SAVED__SANDBOX__INIT;
	struct gate_key first, second;

	old.authority_salt = (ProtobufCBinaryData){ SANDBOX_SECRET_SIZE,
						    (uint8_t[SANDBOX_SECRET_SIZE]){ 0x33 } };
	assert_null(restore(&old, &first).salt);
	gate_key_save(&first, &copy);
	assert_null(restore(&copy, &second).salt);
	assert_int_equal(gate_key_for_network(&second).secret[0], 0x33 ^ 0x0f);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_new_snapshot_has_a_salt_for_the_gate_to_hash),
		cmocka_unit_test(a_snapshot_with_a_mask_keeps_its_key_and_so_do_its_copies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
