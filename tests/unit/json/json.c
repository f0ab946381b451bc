#include "decode.h"

#include <sys/stat.h>

#include "base/file.h"
#include "oci/oci.pb-c.h"
#include "sample.pb-c.h"

#define SPEC (&oci__spec__descriptor)
#define SAMPLE (&sample__descriptor)

static void assert_encodes(const void *message, unsigned flags, const char *expected)
{
	bh_auto(bh_freep) char *text = json_encode(message, flags);
	bh_auto(bh_freep) char *json = requote(expected);

	assert_string_equal(text, json);
}

static void assert_reads_as(const char *text, const char *expected)
{
	bh_auto(bh_message_freep) void *spec = decode(text, SPEC);

	assert_encodes(spec, JSON_CAMEL, expected);
}

static void assert_refused(const char *text, const ProtobufCMessageDescriptor *descriptor,
			   unsigned flags, const char *why)
{
	struct bh_err err;
	void *message = NULL;

	assert_true(try_decode(text, descriptor, flags, &message, &err) < 0);
	assert_null(message);
	assert_contains(err.text, why);
}

static void keys_match_whatever_their_case_and_underscores(void **unused)
{
	assert_reads_as("{'OCIVERSION':'1','linux':{'uid_mappings':[{'containerID':1}]}}",
			"{'ociVersion':'1','linux':{'uidMappings':[{'containerId':1}]}}");
	assert_reads_as("{'host':'a','hostnames':'b','':1,'x':[{'hostname':'c'}]}", "{}");
}

static void numbers_are_exact_to_64_bits(void **unused)
{
	static const char text[] =
		"{'process':{'rlimits':[{'hard':18446744073709551615,'soft':9007199254740993}],"
		"'oomScoreAdj':-2147483648},'linux':{'resources':{'memory':"
		"{'limit':-9223372036854775808,'swap':9223372036854775807}}}}";

	assert_reads_as(text, text);
}

static void null_is_read_as_go_reads_it(void **unused)
{
	assert_reads_as("{'hostname':null,'mounts':[null],'annotations':{'a':null},'root':null,"
			"'process':{'terminal':null,'env':null,'args':[null]}}",
			"{'process':{'args':['']},'mounts':[{}],'annotations':{'a':''}}");
}

static void repeated_key_has_its_last_value_but_messages_merge(void **unused)
{
	assert_reads_as("{'hostname':'a','hostname':'b','process':{'args':['a','b'],'cwd':'/'},"
			"'process':{'args':['c']},'annotations':{'z':'1','y':'2','z':'3','Z':'4'}}",
			"{'process':{'args':['c'],'cwd':'/'},'hostname':'b',"
			"'annotations':{'y':'2','z':'3','Z':'4'}}");
}

static void byte_order_mark_crlf_and_escapes_are_accepted(void **unused)
{
	assert_reads_as("\xef\xbb\xbf{\r\n'hostname': '\\ud83d\\ude00\\u00e9\\\\ud800'\r\n}\r\n",
			"{'hostname':'\xf0\x9f\x98\x80\xc3\xa9\\\\ud800'}");
}

static void errors_name_the_line_and_the_field(void **unused)
{
	static const char *const cases[][2] = {
		{ "{\n'process':{\n'user':{'uid':'0'}}}",
		  "line 3: process.user.uid: expected a number, found a string" },
		{ "{'process':{'user':{'uid':-1}}}", "uid: -1 is out of range (0 to 4294967295)" },
		{ "{'process':{'user':{'uid':4294967296}}}", "uid: 4294967296 is out of range" },
		{ "{'process':{'oomScoreAdj':2147483648}}", "(-2147483648 to 2147483647)" },
		{ "{'process':{'rlimits':[{},{'hard':18446744073709551616}]}}",
		  "process.rlimits[1].hard: 18446744073709551616 is out of range" },
		{ "{'process':{'user':{'uid':1.5}}}", "expected a whole number, found 1.5" },
		{ "{'process':{'terminal':1}}", "expected true or false, found a number" },
		{ "{'process':{'args':'sh'}}", "process.args: expected an array, found a string" },
		{ "{'mounts':[[]]}", "mounts[0]: expected an object, found an array" },
		{ "{'annotations':{'a.b':true}}",
		  "annotations.a.b: expected a string, found true" },
		{ "{'hostname':'a\\u0000b'}", "hostname: a string may not hold a NUL" },
		{ "{'root':{'a\\u0000':1}}", "root: a key may not hold a NUL" },
		{ "{'hostname':'\\ud800x'}", "hostname: an escape is half of a surrogate pair" },
		{ "{'hostname':'\xff'}", "hostname: invalid JSON: invalid bytes in UTF8" },
		{ "{'root':{\n'path':'ro", "line 2: root.path: invalid JSON: it ends too soon" },
		{ "{'hostname':'a',}", "invalid JSON" },
		{ "{} {}", "invalid JSON" },
		{ "{} 1", "invalid JSON" },
		{ "", "it ends too soon" },
		{ "null", "expected an object, found null" },
		{ "7", "expected an object, found a number" },
		{ "\xff\xfe{", "UTF-16" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_refused(cases[i][0], SPEC, 0, cases[i][1]);
}

static void raw_nul_is_refused_even_after_the_end(void **unused)
{
	struct bh_err err;
	void *spec;

	assert_int_equal(json_decode("{}\n\0", 4, SPEC, 0, &spec, &err), -EINVAL);
	assert_string_equal(err.text, "line 2: the text may not hold a NUL");
}

static char *repeat(const char *head, const char *part, size_t count, const char *tail)
{
	struct bh_buf text = { 0 };

	bh_buf_printf(&text, "%s", head);
	while (count--)
		bh_buf_append(&text, part, strlen(part));
	bh_buf_printf(&text, "%s", tail);
	return (char *)text.data;
}

static void size_depth_and_count_are_capped(void **unused)
{
	bh_auto(bh_freep) char *deep = repeat("{'x':", "[", JSON_MAX_DEPTH, "");
	bh_auto(bh_freep) char *closing = repeat("", "]", JSON_MAX_DEPTH - 1, "}");
	bh_auto(bh_freep) char *deepest = repeat("{'x':", "[", JSON_MAX_DEPTH - 1, closing);
	bh_auto(bh_freep) char *many = repeat("{'x':[", "0,", JSON_MAX_VALUES, "0]}");
	bh_auto(bh_freep) char *large = repeat("{}", "        ", JSON_MAX_SIZE / 8, "");

	assert_reads_as(deepest, "{}");
	assert_refused(deep, SPEC, 0, "x: nested deeper than the limit of 64 levels");
	assert_refused(many, SPEC, 0, "more than the limit of 500000 values");
	assert_refused(large, SPEC, 0, "larger than the limit of 16777216 bytes");
}

static void strict_refuses_unknown_and_repeated_keys(void **unused)
{
	assert_refused("{'root':{'pth':1}}", SPEC, JSON_STRICT, "line 1: root.pth: unknown key");
	assert_refused("{'root':{},'Root':{}}", SPEC, JSON_STRICT, "Root: given twice");
	assert_refused("{'annotations':{'a':'','a':''}}", SPEC, JSON_STRICT,
		       "\"a\" is given twice");
}

static void required_fields_are_enforced(void **unused)
{
	assert_refused("{'name':'a'}", SAMPLE, 0, "\"version\" is missing");
	assert_refused("{'name':null,'version':0}", SAMPLE, 0, "\"name\" is missing");
	assert_refused("{'name':'a','version':0,'inner':{}}", SAMPLE, 0,
		       "inner: \"name\" is missing");
}

static void enums_reals_and_defaults_survive_a_round_trip(void **unused)
{
	bh_auto(bh_message_freep) Sample *sample =
		decode("{'name':'a','version':0,'colour':'GREEN','ratio':0.1,"
		       "'inner':{'name':'b','version':1,'greeting':'hi'}}",
		       SAMPLE);

	assert_string_equal(sample->greeting, "hello");
	assert_encodes(sample, 0,
		       "{'name':'a','version':0,'colour':'green','ratio':0.1,"
		       "'inner':{'name':'b','version':1,'greeting':'hi'}}");
	assert_refused("{'colour':'blue'}", SAMPLE, 0, "colour: \"blue\" is not one of red, green");
	assert_refused("{'ratio':1e999}", SAMPLE, 0, "ratio: 1e999 is out of range");
}

static void pretty_output_keeps_empty_values_on_one_line(void **unused)
{
	bh_auto(bh_message_freep) void *spec =
		decode("{'ociVersion':'[','root':{},'mounts':[{}]}", SPEC);

	assert_encodes(spec, JSON_PRETTY,
		       "{\n  'oci_version': '[',\n  'root': {},\n  'mounts': [\n    {}\n  ]\n}\n");
}

static void writer_makes_valid_json_of_any_bytes(void **unused)
{
	struct json_writer *writer = json_writer_new(0);
	bh_auto(bh_freep) char *text = NULL;

	json_open_array(writer, NULL);
	json_put_string(writer, NULL, "\"\n\x1b\xc3\xa9\xc0\xe2\x82");
	json_put_string(writer, NULL, NULL);
	json_put_double(writer, NULL, __builtin_inf());
	json_close_array(writer);
	text = json_writer_finish(writer);
	assert_string_equal(text, "[\"\\\"\\n\\u001B\u00e9\ufffd\ufffd\ufffd\",null,null]");
}

static void load_names_the_file_and_wants_a_regular_one(void **unused)
{
	char dir[] = "/tmp/bulkhead-json.XXXXXX";
	bh_auto(bh_closep) int dir_fd = open(mkdtemp(dir), O_PATH | O_CLOEXEC);
	struct bh_err err;
	void *spec;

	assert_int_equal(mkfifoat(dir_fd, "fifo", 0600), 0);
	assert_int_equal(bh_replace_file(dir_fd, "bad", "[]", 2, 0600, &err), 0);
	assert_int_equal(json_load(dir_fd, "none", SPEC, 0, &spec, &err), -ENOENT);
	assert_int_equal(json_load(dir_fd, ".", SPEC, 0, &spec, &err), -EINVAL);
	assert_int_equal(json_load(dir_fd, "fifo", SPEC, 0, &spec, &err), -EINVAL);
	assert_string_equal(err.text, "fifo: not a regular file");
	assert_int_equal(json_load(dir_fd, "bad", SPEC, 0, &spec, &err), -EINVAL);
	assert_string_equal(err.text, "bad: line 1: expected an object, found an array");
	assert_int_equal(bh_remove_tree(AT_FDCWD, dir, &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_match_whatever_their_case_and_underscores),
		cmocka_unit_test(numbers_are_exact_to_64_bits),
		cmocka_unit_test(null_is_read_as_go_reads_it),
		cmocka_unit_test(repeated_key_has_its_last_value_but_messages_merge),
		cmocka_unit_test(byte_order_mark_crlf_and_escapes_are_accepted),
		cmocka_unit_test(errors_name_the_line_and_the_field),
		cmocka_unit_test(raw_nul_is_refused_even_after_the_end),
		cmocka_unit_test(size_depth_and_count_are_capped),
		cmocka_unit_test(strict_refuses_unknown_and_repeated_keys),
		cmocka_unit_test(required_fields_are_enforced),
		cmocka_unit_test(enums_reals_and_defaults_survive_a_round_trip),
		cmocka_unit_test(pretty_output_keeps_empty_values_on_one_line),
		cmocka_unit_test(writer_makes_valid_json_of_any_bytes),
		cmocka_unit_test(load_names_the_file_and_wants_a_regular_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
