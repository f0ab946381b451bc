/* A policy's JSON, then a NUL, then a name and a path from the guest to decide on. */
#include "fuzz.h"

#include "base/alloc.h"
#include "json/json.h"
#include "policy/file.h"
#include "policy/headers.h"
#include "policy/pattern.h"

/* A rule means the same after it is printed and read again. */
static void check_round_trip(const char *text)
{
	char once[POLICY_RULE_TEXT_SIZE], twice[POLICY_RULE_TEXT_SIZE];
	struct policy_rule rule;
	struct bh_err err;

	if (policy_rule_parse(text, &rule, &err) < 0)
		return;
	if (policy_rule_parse(policy_rule_format(&rule, once), &rule, &err) < 0 ||
	    !bh_streq(policy_rule_format(&rule, twice), once))
		abort();
}

static void decide(const struct policy *policy, const char *subject)
{
	bh_auto(bh_freep) const char **patterns = NULL;
	struct policy_address address;
	struct policy_reason why;
	bool is_address = policy_address_parse(subject, &address);

	policy_may_look_up(policy, subject, &why);
	policy_may_connect(policy, is_address ? "a.test" : subject, is_address ? &address : NULL,
			   443, &why);
	bh_message_free(policy_headers(policy, subject, 443));
	policy_may_share(policy, subject, &why);
	policy_gates(policy);
	policy_limits(policy);
	for (size_t count = policy_protected(policy, &patterns); count > 0; count--) {
		policy_pattern_match(patterns[count - 1], subject);
		policy_pattern_spans(patterns[count - 1], subject);
	}
}

/* An input may name no file of the host's. */
static bool reads_files(const Policy__File *file)
{
	for (size_t i = 0; i < file->n_secrets; i++)
		if (file->secrets[i]->from_file)
			return true;
	return false;
}

/* The gate must be able to read what it is sent. */
static void decide_in_gate(const struct policy *policy, const char *subject)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	bh_auto(policy_freep) struct policy *copy = NULL;
	struct bh_err err;

	policy_pack(policy, &packed);
	if (policy_unpack(packed.data, packed.size, &copy, &err) < 0)
		abort();
	decide(copy, subject);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	return setenv("A", " secret\n", true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) char *text = memcpy(bh_alloc(size + 2, 1), data, size);
	bh_auto(policy_freep) struct policy *policy = policy_new();
	bh_auto(bh_message_freep) Policy__File *file = NULL;
	const char *subject = text + strlen(text) + 1;
	Policy__Role role = POLICY__ROLE__ADMINISTRATOR + size % 3;
	struct bh_err err;

	check_round_trip(subject);
	if (json_decode(text, strlen(text), &policy__file__descriptor, JSON_STRICT, &file, &err) <
		    0 ||
	    policy_file_check(file, role, text, &err) < 0 || reads_files(file))
		return 0;
	policy_add(policy, role, "fuzz", bh_take(&file));
	policy_read_secrets(policy, &err);
	decide_in_gate(policy, subject);
	return 0;
}
