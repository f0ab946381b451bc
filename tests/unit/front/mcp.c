#include "mcp/message.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "mcp/clip.h"
#include "stage.h"
#include "unit.h"

#define POST "POST /mcp\nContent-Type: application/json\nTransfer-Encoding: chunked\n"
#define NEW "MCP-Protocol-Version: 2026-07-28\n"
#define META(version) "'_meta':{'io.modelcontextprotocol/protocolVersion':'" version "'}"
#define PING(id) "{'jsonrpc':'2.0','id':" id ",'method':'ping'}"
#define PONG(id) "{'jsonrpc':'2.0','id':" id ",'result':{}}"
#define SANDBOX "'sandbox_id':'" STAGE_ID "'"
#define PNG "\x89PNG\r\n\x1a\n"
#define PNG_CODED "iVBORw0KGgo="

static const Envd__Reply opening = ENVD__REPLY__INIT;

static int reset(void **unused)
{
	stage_reset();
	return 0;
}

/* The JSON here is written with single quotes. */
static char *requote(const char *text)
{
	char *copy = bh_strdup(text);

	for (char *c = copy; (c = strchr(c, '\''));)
		*c = '"';
	return copy;
}

static void post(const char *headers, const char *body)
{
	bh_auto(bh_freep) char *json = requote(body);
	bh_auto(bh_freep) char *request = bh_format(POST "%s\n%s", headers, json);

	bh_buf_free(&stage.body);
	bh_buf_free(&stage.headers);
	stage_play(request, strlen(request), 4096);
}

static void assert_answer(unsigned status, const char *part)
{
	bh_auto(bh_freep) char *json = requote(part);

	assert_contains(bh_buf_text(&stage.body), json);
	assert_int_equal(stage.status, status);
}

static void call(const char *name, const char *arguments)
{
	bh_auto(bh_freep) char *body = bh_format(
		"{'jsonrpc':'2.0','id':1,'method':'tools/call','params':{'name':'%s','arguments':%s}}",
		name, arguments);

	post("", body);
	assert_true(json_span_is_valid(
		(struct json_span){ bh_buf_text(&stage.body), stage.body.size }));
}

static void add_done(void)
{
	Envd__Reply reply = ENVD__REPLY__INIT;

	reply.has_done = reply.done = true;
	stage_add_reply(&reply);
}

static void script_file(const void *data, size_t size)
{
	Envd__Reply first = ENVD__REPLY__INIT, reply = ENVD__REPLY__INIT;

	stage_reset();
	first.has_size = reply.has_data = true;
	first.size = size;
	reply.data = (ProtobufCBinaryData){ size, (uint8_t *)data };
	stage_add_reply(&first);
	stage_add_reply(&reply);
	add_done();
}

static void script_interpreter(const char *events)
{
	bh_auto(bh_freep) char *json = requote(events);

	stage_reset();
	stage_add_reply(&opening);
	bh_buf_printf(&stage.script, "HTTP/1.0 200 OK\r\n\r\n%s", json);
}

static void a_span_finds_members_of_its_own_level_only(void **unused)
{
	bh_auto(bh_freep) char *text = requote(
		" {'a':{'id':1},'id\\u0000':2, 'b' :\t[{'x':'}'}] ,'n':null,'\\u0063':-1.5e3 ,'s':'x\\u0000'}");
	const struct json_span span = { text, strlen(text) };

	assert_null(json_span_get(span, "id").text);
	assert_null(json_span_get(span, "n").text);
	assert_null(json_span_get_text(span, "s"));
	assert_true(json_span_is(json_span_get(json_span_get(span, "a"), "id"), "1"));
	assert_true(json_span_is(json_span_get(span, "b"), "[{\"x\":\"}\"}]"));
	assert_true(json_span_is(json_span_get(span, "c"), "-1.5e3"));
	assert_null(json_span_get((struct json_span){ "{\"a\":12", 7 }, "a").text);
}

static void a_clip_is_cut_between_characters_and_counts_what_it_drops(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(clip_free) struct clip clip = { 0 };

	for (int i = 0; i < 10000; i++) {
		clip_add(&clip, "\xe2", 1);
		clip_add(&clip, "\x82\xac", 2);
	}
	clip_write(&clip, "out", &text);
	assert_contains(bh_buf_text(&text), "€\n[cut: 5427 of 30000 bytes are left out here]\n€");
	assert_null(strstr(bh_buf_text(&text), "\xef\xbf\xbd"));

	clip_free(&clip);
	bh_buf_free(&text);
	clip = (struct clip){ 0 };
	clip_add(&clip, "a\0\xff", 3);
	clip_write(&clip, "out", &text);
	assert_contains(bh_buf_text(&text),
			"out:\na\xef\xbf\xbd\xef\xbf\xbd\n[2 bytes that are not UTF-8");
}

static void ids_come_back_as_they_came(void **unused)
{
	post("", PING("0"));
	assert_answer(200, PONG("0"));
	post("", PING("'0'"));
	assert_answer(200, PONG("'0'"));
	post("", PING("-18446744073709551617"));
	assert_answer(200, PONG("-18446744073709551617"));
}

static void what_is_not_a_request_gets_its_error_or_nothing(void **unused)
{
	post("", "{'id':1,");
	assert_answer(400, "'code':-32700");
	post("", "[" PING("1") "]");
	assert_answer(400, "'id':null,'error':{'code':-32600");
	post("", PING("{}"));
	assert_answer(400, "'id':null,'error':{'code':-32600");
	post("", "{'id':7,'method':'ping'}");
	assert_answer(400, "'id':7,'error':{'code':-32600");
	post("", "{'jsonrpc':'2.0','id':7,'method':'prompts/list'}");
	assert_answer(200, "'code':-32601");
	post("", "{'jsonrpc':'2.0','method':'tools/call','params':{'name':'list_sandboxes'}}");
	assert_int_equal(stage.status, 202);
	assert_null(stage.call->tool);
	post("", PONG("7"));
	assert_int_equal(stage.status, 202);
	assert_int_equal(stage.body.size, 0);
}

static void a_handshake_agrees_on_a_revision_that_has_one(void **unused)
{
	post("",
	     "{'jsonrpc':'2.0','id':1,'method':'initialize','params':{'protocolVersion':'2025-06-18'}}");
	assert_answer(200, "'protocolVersion':'2025-06-18'");
	post("",
	     "{'jsonrpc':'2.0','id':1,'method':'initialize','params':{'protocolVersion':'2026-07-28'}}");
	assert_answer(200, "'protocolVersion':'2025-11-25'");
	assert_null(strstr(bh_buf_text(&stage.body), "resultType"));
}

static void the_stateless_revision_needs_headers_that_match(void **unused)
{
	const char *list =
		"{'jsonrpc':'2.0','id':1,'method':'tools/list','params':{" META("2026-07-28") "}}";
	const char *tool =
		"{'jsonrpc':'2.0','id':1,'method':'tools/call','params':{'name':'abc'," META(
			"2026-07-28") "}}";

	post(NEW "Mcp-Method: tools/list\n", list);
	assert_answer(200, "'resultType':'complete','ttlMs':3600000,'cacheScope':'private'");
	post("Mcp-Method: tools/list\n", list);
	assert_answer(400, "'code':-32020");
	post(NEW "Mcp-Method: ping\n", list);
	assert_answer(400, "'code':-32020");
	post(NEW "Mcp-Method: ping\n", PING("1"));
	assert_answer(400, "'code':-32020");
	post(NEW "Mcp-Method: tools/call\nMcp-Name: other\n", tool);
	assert_answer(400, "'code':-32020");
	post(NEW "Mcp-Method: tools/call\nMcp-Name: =?base64?YWJj?=\n", tool);
	assert_answer(200, "'code':-32602");
	post("MCP-Protocol-Version: 2030-01-01\n", PING("1"));
	assert_answer(400, "'code':-32022");
	assert_answer(400, "'2024-11-05'],'requested':'2030-01-01'");
}

static void only_our_own_origin_may_call(void **unused)
{
	static const char *const foreign[] = {
		"Origin: null\n",
		"Origin: http://127.0.0.1:3001\n",
		"Origin: http://8000-" STAGE_ID ".example\n",
		"Origin: http://rebound.test\nHost: rebound.test\n",
	};

	for (size_t i = 0; i < bh_countof(foreign); i++) {
		post(foreign[i], PING("1"));
		assert_answer(403, "may not call /mcp");
		assert_contains(stage.call->tool->refusal, "may not call /mcp");
	}
	post("Origin: http://127.0.0.1:3000\n", PING("1"));
	assert_answer(200, PONG("1"));
	post("Origin: https://example\n", PING("1"));
	assert_answer(200, PONG("1"));
}

static void a_wrong_argument_is_named_and_nothing_runs(void **unused)
{
	static const char *const cases[][2] = {
		{ "{" SANDBOX "}", "command is missing" },
		{ "{" SANDBOX ",'command':5}", "command must be a string" },
		{ "{" SANDBOX ",'cmd':'a'}", "it takes sandbox_id, command, cwd, timeout_seconds" },
		{ "{" SANDBOX ",'command':'a\\u0000; b'}", "may not hold a NUL" },
		{ "{" SANDBOX ",'command':'\\ud800'}", "half of a surrogate pair" },
		{ "{" SANDBOX ",'command':'a','timeout_seconds':'5'}",
		  "a whole number from 1 to 3600" },
		{ "{" SANDBOX ",'command':'a','timeout_seconds':1.5}",
		  "a whole number from 1 to 3600" },
		{ "{" SANDBOX ",'command':'a','timeout_seconds':-1e999}",
		  "a whole number from 1 to 3600" },
		{ "[]", "expected an object" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		call("run_command", cases[i][0]);
		assert_answer(200, cases[i][1]);
		assert_answer(200, "'isError':true");
		assert_contains(stage.call->tool->refusal, cases[i][1]);
	}
	call("write_file", "{" SANDBOX ",'path':'a','content':'YWJjZ','encoding':'base64'}");
	assert_answer(200, "nothing was written");
	assert_null(stage.request);
}

static void a_command_whose_guest_talks_nonsense_is_killed(void **unused)
{
	Envd__Reply started = ENVD__REPLY__INIT;

	started.has_pid = true;
	started.pid = 42;
	stage_add_reply(&started);
	add_done();
	call("run_command", "{" SANDBOX ",'command':'a','timeout_seconds':5.0,'cwd':null}");
	assert_answer(200, "answered with garbage");
	assert_int_equal(stage.request->kind, ENVD__REQUEST__KIND__SIGNAL);
	assert_int_equal(stage.request->pid, 42);
}

static void a_file_comes_as_text_base64_or_an_image(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf large = { 0 };

	script_file("é\n", 3);
	call("read_file", "{" SANDBOX ",'path':'a'}");
	assert_answer(200, "'content':[{'type':'text','text':'é\\n'}]");
	script_file("a\0b", 3);
	call("read_file", "{" SANDBOX ",'path':'a'}");
	assert_answer(200, "in base64]\\n'},{'type':'text','text':'YQBi'}]");
	script_file(PNG, strlen(PNG));
	call("read_file", "{" SANDBOX ",'path':'a'}");
	assert_answer(200, "{'type':'image','data':'" PNG_CODED "','mimeType':'image/png'}");

	bh_buf_printf(&large, "%49151s€", "");
	script_file(large.data, large.size);
	call("read_file", "{" SANDBOX ",'path':'a','offset':10}");
	assert_answer(200, "49151 bytes of 49164. Read on with offset 49161]");
	assert_int_equal(stage.request->offset, 10);
}

static void a_name_cannot_forge_a_line_of_a_listing(void **unused)
{
	Envd__Entry entry = ENVD__ENTRY__INIT;
	Envd__Reply reply = ENVD__REPLY__INIT;

	entry.path = "/é\nfile 1 /\xff";
	entry.owner = entry.group = "root";
	entry.mode = S_IFREG;
	entry.size = 5;
	reply.entry = &entry;
	stage_add_reply(&opening);
	stage_add_reply(&reply);
	add_done();
	call("list_files", "{" SANDBOX "}");
	assert_answer(200, "'text':'file 5 /é\\\\x0afile 1 /\\\\xff\\n'");
}

static void code_gives_its_output_its_plots_and_its_error(void **unused)
{
	script_interpreter("{'type':'stdout','text':'a\\u0000'}\nnonsense\n"
			   "{'type':'result','text':'<Figure>','png':'" PNG_CODED "\\n'}\n"
			   "{'type':'result','png':'bm90IG9uZQ=='}\n"
			   "{'type':'error','name':'E','value':'v','traceback':'t'}\n"
			   "{'type':'end_of_execution'}\n");
	call("run_code", "{" SANDBOX ",'code':'1'}");
	assert_answer(200, "stdout:\\na\xef\xbf\xbd\\n");
	assert_answer(200, "result:\\n<Figure>\\nerror:\\nE: v\\nt\\n[cut: 1 results");
	assert_answer(200, "{'type':'image','data':'" PNG_CODED
			   "','mimeType':'image/png'}],'isError':true");

	script_interpreter("{'type':'stdout','text':'half'}\n");
	call("run_code", "{" SANDBOX ",'code':'1'}");
	assert_answer(200, "half\\nthe connection to the sandbox was lost\\n'}],'isError':true");
}

static void assert_stdio(const char *input, const char *expected)
{
	bh_auto(bh_closep) int in = memfd_create("in", 0), out = memfd_create("out", 0);
	bh_auto(bh_freep) char *json = requote(input), *answers = requote(expected);
	bh_auto(bh_buf_free) struct bh_buf output = { 0 };
	struct bh_err err;

	mcp_config = &stage_config;
	bh_write_all(in, json, strlen(json));
	lseek(in, 0, SEEK_SET);
	mcp_serve_stdio(in, out);
	lseek(out, 0, SEEK_SET);
	assert_works(bh_read_fd(out, BH_MIB, &output, &err));
	assert_string_equal(bh_buf_text(&output), answers);
}

static void stdio_takes_lines_as_people_type_them(void **unused)
{
	assert_stdio(BH_BYTE_ORDER_MARK PING("1") " \r\n\r\n\n" PING("2"),
		     PONG("1") "\n" PONG("2") "\n");
}

static void a_line_that_is_too_long_is_refused_by_its_id(void **unused)
{
	bh_auto(bh_freep) char *input = bh_format(
		"{'method':'ping','params':{'id':1,'a':['\\'}%*s\\\\']},'id':9}\n" PING("2") "\n",
		(int)MCP_MESSAGE_MAX, "");

	assert_stdio(
		input,
		"{'jsonrpc':'2.0','id':9,'error':{'code':-32600,'message':'a message may have at most 16 MiB'}}\n" PONG(
			"2") "\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_span_finds_members_of_its_own_level_only, reset),
		cmocka_unit_test_teardown(a_clip_is_cut_between_characters_and_counts_what_it_drops,
					  reset),
		cmocka_unit_test_teardown(ids_come_back_as_they_came, reset),
		cmocka_unit_test_teardown(what_is_not_a_request_gets_its_error_or_nothing, reset),
		cmocka_unit_test_teardown(a_handshake_agrees_on_a_revision_that_has_one, reset),
		cmocka_unit_test_teardown(the_stateless_revision_needs_headers_that_match, reset),
		cmocka_unit_test_teardown(only_our_own_origin_may_call, reset),
		cmocka_unit_test_teardown(a_wrong_argument_is_named_and_nothing_runs, reset),
		cmocka_unit_test_teardown(a_command_whose_guest_talks_nonsense_is_killed, reset),
		cmocka_unit_test_teardown(a_file_comes_as_text_base64_or_an_image, reset),
		cmocka_unit_test_teardown(a_name_cannot_forge_a_line_of_a_listing, reset),
		cmocka_unit_test_teardown(code_gives_its_output_its_plots_and_its_error, reset),
		cmocka_unit_test_teardown(stdio_takes_lines_as_people_type_them, reset),
		cmocka_unit_test_teardown(a_line_that_is_too_long_is_refused_by_its_id, reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
