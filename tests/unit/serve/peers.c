#include "peers.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "json/json.h"
#include "peers_file.h"
#include "unit.h"

#define TEXT(text) (&(struct bh_buf){ (uint8_t *)(text), strlen(text) })
#define SECRET "0123456789abcdef0123456789abcdef"

static struct bh_err err;

static void a_file_of_peers_is_read_as_people_save_it(void **unused)
{
	bh_auto(peers_free) struct peers peers = { 0 };

	assert_works(peers_parse(TEXT(BH_BYTE_ORDER_MARK
				      "# ours\r\n 12\t[fd00::1]:1 \r\n\r\n0 A.test.:3001 # first"),
				 &peers, &err));
	assert_int_equal(peers.count, 2);
	assert_string_equal(peers.items[0].host, "a.test");
	assert_int_equal(peers.items[0].port, 3001);
	assert_string_equal(peers_find(&peers, 12)->host, "fd00::1");
	assert_null(peers_find(&peers, 1));
}

static void a_wrong_line_is_refused_by_its_number(void **unused)
{
	static const char *const lines[] = {
		"1",	     "a:1",	 "1 a",	    "1 :1",	     "1 a:0",
		"1 a:65536", "1000 a:1", "-1 a:1",  "1 a:1 b",	     "1 [a]:1",
		"1 [:1",     "1 []:1",	 "1 ::1:1", "1 https://a:1", "0 b:1",
	};

	for (size_t i = 0; i < bh_countof(lines); i++) {
		bh_auto(bh_freep) char *text = bh_format("0 a:1\n%s\n", lines[i]);
		bh_auto(peers_free) struct peers peers = { 0 };

		assert_int_equal(peers_parse(TEXT(text), &peers, &err), -EINVAL);
		assert_contains(err.text, "line 2: ");
	}
}

static void a_secret_is_one_long_word(void **unused)
{
	bh_auto(bh_freep) char *secret = NULL;

	assert_int_equal(peers_parse_secret(TEXT(""), &secret, &err), -EINVAL);
	assert_int_equal(peers_parse_secret(TEXT("short\n"), &secret, &err), -EINVAL);
	assert_int_equal(peers_parse_secret(TEXT(SECRET "\n" SECRET), &secret, &err), -EINVAL);
	assert_works(peers_parse_secret(TEXT(BH_BYTE_ORDER_MARK SECRET " \r\n"), &secret, &err));
	assert_string_equal(secret, SECRET);
}

static bool reaches(const struct policy *policy, const char *text)
{
	struct policy_address address;
	struct policy_reason why;

	assert_true(policy_address_parse(text, &address));
	return policy_may_connect(policy, NULL, &address, 3000, &why);
}

/* Nothing is dialled: the addresses are only judged. */
static void the_open_internet_holds_no_peer_and_ids_end_in_our_number(void **unused)
{
	static const char lines[] = "3 10.0.0.5:3001\n4 192.0.2.4:3001\n5 [2001:db8::5]:3001\n";
	bh_auto(bh_closep) int fd = memfd_create("peers", MFD_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd), *id = NULL;
	bh_auto(policy_freep) struct policy *policy = policy_new();
	static Serve__Config config = SERVE__CONFIG__INIT;

	assert_int_equal(bh_write_all(fd, lines, strlen(lines)), 0);
	config.policy = bh_message_new(&policy__file__descriptor);
	bh_strings_add(&config.policy->allow, &config.policy->n_allow, "*");
	config.has_replica = true;
	config.replica = 3;
	config.keys_path = config.peers_path = path;
	broker.config = &config;
	assert_works(peers_start(&err));
	policy_add(policy, POLICY__ROLE__COMMAND_LINE, "test", config.policy);
	assert_true(reaches(policy, "192.0.2.9"));
	assert_false(reaches(policy, "10.0.0.5"));
	assert_false(reaches(policy, "192.0.2.4"));
	assert_false(reaches(policy, "2001:db8::5"));
	id = keys_new_id();
	assert_string_equal(id + 24, "3");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_file_of_peers_is_read_as_people_save_it),
		cmocka_unit_test(a_wrong_line_is_refused_by_its_number),
		cmocka_unit_test(a_secret_is_one_long_word),
		cmocka_unit_test(the_open_internet_holds_no_peer_and_ids_end_in_our_number),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
