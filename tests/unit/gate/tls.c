#include "tls.h"
#include "base/buffer.h"
#include "unit.h"

#define SERVER_NAME(nine_bytes) "\0\0\0\x0e\0\x0c\0\0\x09" nine_bytes
#define PADDING "\0\x15\0\2\0\0"
#define hello(extensions, record_size, out) \
	write_hello(extensions, sizeof(extensions) - 1, record_size, out)

static void write_hello(const char *extensions, uint8_t size, uint8_t record_size,
			struct bh_buf *out)
{
	uint8_t message[300] = { 1, 0, 0, 43 + size, 3, 3, [38] = 0, 0, 2, 0x13, 1, 1, 0, 0, size };

	memcpy(message + 47, extensions, size);
	for (int at = 0; at < 47 + size; at += record_size) {
		uint8_t part = bh_min(record_size, 47 + size - at);

		bh_buf_append(out, (uint8_t[]){ TLS_RECORD_HANDSHAKE, 3, 1, 0, part }, 5);
		bh_buf_append(out, message + at, part);
	}
}

static int name_of(struct bh_buf *bytes, char name[static BH_HOSTNAME_SIZE])
{
	struct tls_hello hello;
	int result = tls_hello_parse(bytes->data, bytes->size, &hello);

	memcpy(name, hello.name, sizeof(hello.name));
	bh_buf_free(bytes);
	return result;
}

static void the_name_is_found_however_the_hello_is_cut(void **unused)
{
	char name[BH_HOSTNAME_SIZE];

	for (uint8_t record_size = 1; record_size < 100; record_size++) {
		struct bh_buf bytes = { 0 };

		hello(PADDING SERVER_NAME("Good.Test"), record_size, &bytes);
		for (size_t size = 0; size < bytes.size; size++)
			assert_int_equal(
				tls_hello_parse(bytes.data, size, &(struct tls_hello){ 0 }),
				-EAGAIN);
		assert_int_equal(name_of(&bytes, name), 0);
		assert_string_equal(name, "good.test");
	}
}

static void a_hello_may_have_no_name(void **unused)
{
	struct bh_buf bytes = { 0 };
	char name[BH_HOSTNAME_SIZE];

	hello(PADDING, 255, &bytes);
	assert_int_equal(name_of(&bytes, name), 0);
	assert_string_equal(name, "");
}

static void a_hello_with_an_unclear_name_is_malformed(void **unused)
{
	struct bh_buf bytes = { 0 };
	char name[BH_HOSTNAME_SIZE];

	hello(SERVER_NAME("good.test") SERVER_NAME("evil.test"), 255, &bytes);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
	hello("\0\0\0\x0a\0\x08\0\0\1x\0\0\1y", 255, &bytes);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
	hello(SERVER_NAME("good\0test"), 255, &bytes);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
	hello("\0\x15\0\x09", 255, &bytes);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
}

static void a_record_before_the_hello_does_not_hide_it(void **unused)
{
	struct bh_buf bytes = { 0 };
	char name[BH_HOSTNAME_SIZE];

	bh_buf_append(&bytes, "\x15\3\1\0\2\1\x5a", 7);
	hello(SERVER_NAME("evil.test"), 255, &bytes);
	assert_int_equal(tls_begins(bytes.data, bytes.size), 1);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
}

static void a_hello_cannot_go_on_for_ever(void **unused)
{
	struct bh_buf bytes = { 0 };
	char name[BH_HOSTNAME_SIZE];

	while (bytes.size < TLS_HELLO_SIZE_MAX)
		bh_buf_append(&bytes, "\x16\3\1\0\0", 5);
	assert_int_equal(name_of(&bytes, name), -EBADMSG);
}

static void the_offered_versions_of_http_are_found(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };
	struct tls_hello parsed;

	hello("\0\x10\0\x0e\0\x0c\x08grpc-exp\2h2", 200, &bytes);
	assert_int_equal(tls_hello_parse(bytes.data, bytes.size, &parsed), 0);
	assert_true(parsed.offers_http_2 && !parsed.offers_http_1);
}

static void a_size_is_not_taken_for_the_type_of_a_record(void **unused)
{
	for (uint8_t low = 20; low <= 24; low++) {
		assert_int_equal(tls_begins((uint8_t[]){ low, 1, 0, 1, 0x8d, 0xa6 }, 6),
				 0);						       /* MySQL */
		assert_int_equal(tls_begins((uint8_t[]){ low, 1, 0, 0, 1, 0 }, 6), 0); /* MongoDB */
		assert_int_equal(tls_begins((uint8_t[]){ low, 3 }, 2), 1);
		assert_int_equal(tls_begins(&low, 1), -EAGAIN);
	}
	assert_int_equal(tls_begins("\x16\1\1\0\x50\1", 6), 1);
	assert_int_equal(tls_begins("\x15\1\1\0\2\1", 6), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_name_is_found_however_the_hello_is_cut),
		cmocka_unit_test(a_hello_may_have_no_name),
		cmocka_unit_test(a_hello_with_an_unclear_name_is_malformed),
		cmocka_unit_test(a_record_before_the_hello_does_not_hide_it),
		cmocka_unit_test(a_hello_cannot_go_on_for_ever),
		cmocka_unit_test(the_offered_versions_of_http_are_found),
		cmocka_unit_test(a_size_is_not_taken_for_the_type_of_a_record),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
