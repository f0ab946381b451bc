#include <zlib.h>

#include "base/alloc.h"
#include "stage.h"
#include "unit.h"

#define ENVD "E2b-Sandbox-Id: " STAGE_ID "\nTransfer-Encoding: chunked\n"
#define PORT "Host: 8000-" STAGE_ID ".example\n"
#define FORM "POST /files\n" ENVD "Content-Type: multipart/form-data; boundary=\"b;1\"\n\n"
#define START "POST /process.Process/Start\n" ENVD "Content-Type: application/connect+json\n\n"

#define PLAY(literal, piece_size) stage_play(literal, sizeof(literal) - 1, piece_size)

static const Envd__Reply opening = ENVD__REPLY__INIT;

static int reset(void **unused)
{
	stage_reset();
	return 0;
}

static void play(const char *request)
{
	stage_play(request, strlen(request), 7);
}

static void assert_answer(unsigned status, const char *part)
{
	if (!memmem(bh_buf_text(&stage.body), stage.body.size, part, strlen(part)))
		fail_msg("\"%s\" lacks \"%s\"", bh_buf_text(&stage.body), part);
	assert_int_equal(stage.status, status);
}

static void script_upload(void)
{
	Envd__Entry entry = ENVD__ENTRY__INIT;
	Envd__Reply last = ENVD__REPLY__INIT;

	stage_reset();
	entry.path = "/a/b";
	entry.owner = entry.group = "root";
	last.entry = &entry;
	stage_add_reply(&opening);
	stage_add_reply(&last);
}

static void script_port(const char *answer)
{
	stage_reset();
	stage_add_reply(&opening);
	bh_buf_printf(&stage.script, "%s", answer);
}

static void a_head_that_could_be_read_two_ways_is_refused(void **unused)
{
	static const char *const heads[] = {
		"POST /sandboxes\nContent-Length: 1\nTransfer-Encoding: chunked",
		"POST /sandboxes\nContent-Length: 1\nContent-Length: 1",
		"POST /sandboxes\nContent-Length: +1",
		"POST /sandboxes\nTransfer-Encoding: gzip, chunked",
		"POST /sandboxes\nContent-Length : 1",
		"GET /sandboxes\nHost: a\nHost: b",
		"GET http://a/sandboxes",
	};

	for (size_t i = 0; i < bh_countof(heads); i++) {
		stage_reset();
		play(heads[i]);
		assert_answer(400, "\"code\":400");
		assert_null(stage.call);
	}
}

static void a_body_that_is_too_large_is_refused_by_its_head(void **unused)
{
	play("POST /v2/sandboxes\nContent-Length: 1048577");
	assert_answer(413, "at most 1024 KiB");
}

static void a_create_takes_null_and_unknown_fields_and_shows_unbuilt_ones(void **unused)
{
	play("POST /sandboxes\nTransfer-Encoding: chunked\n\n"
	     "{\"templateID\": \"t\", \"mcp\": null, \"new\": [1], \"allow_internet_access\": false,"
	     " \"envVars\": {\"a_B\": \"c\"}, \"network\": {\"rules\": {\"h\": [{\"transform\": {}}]}}}");
	assert_answer(429, "Create was called");
	assert_string_equal(stage.call->body->template_id, "t");
	assert_string_equal(stage.call->body->env_vars[0]->key, "a_B");
	assert_int_equal(stage.call->body->timeout, 15);
	assert_true(stage.call->body->has_allow_internet_access);
	assert_int_equal(stage.call->body->network->n_rules, 1);
	assert_null(stage.call->body->mcp);
}

static void a_list_has_its_query_decoded(void **unused)
{
	play("GET /v2/sandboxes?metadata=a%252520b%3Dc&state=running%2Cpaused&order=asc"
	     "&startedAfter=1970-01-01T01:00:02.5%2B01:00");
	assert_string_equal(stage.call->query->metadata[0]->key, "a b");
	assert_false(stage.call->query->without_running || stage.call->query->without_paused);
	assert_true(stage.call->query->oldest_first);
	assert_int_equal(stage.call->query->from_ns, 2500000000);
	play("GET /v2/sandboxes?name=%00");
	assert_answer(400, "NUL");
	play("DELETE /templates/a%2Fb%3Ac");
	assert_string_equal(stage.call->id, "a/b:c");
}

static void a_form_is_the_same_in_pieces_of_any_size(void **unused)
{
	for (size_t size = 1; size < 40; size++) {
		script_upload();
		PLAY(FORM
		     "ignored\r\n--b;1\r\ncontent-disposition: form-data; name=other\r\n\r\nno"
		     "\r\n--b;1\r\nContent-Disposition: form-data; name=\"file\"; filename=\"\"\r\n\r\n"
		     "\r\n--b;1\r\nContent-Disposition: form-data; filename=\"a;%22\\b\"; name=file\r\n\r\n"
		     "x\r\n--b;\r\n\r\n--b;1--\r\n",
		     size);
		assert_answer(200, "\"type\":\"file\"},{\"name\":\"b\",\"path\":\"/a/b\"");
		assert_string_equal(stage.request->path, "a;\"\\b");
		assert_string_equal(bh_buf_text(&stage.received), "x\r\n--b;\r\n");
	}
}

static void an_upload_that_is_cut_short_is_not_passed_off_as_whole(void **unused)
{
	script_upload();
	play(FORM "--b;1\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\nhalf");
	assert_answer(400, "before its last boundary");
}

static void add_gzip(struct bh_buf *out, size_t zeros)
{
	bh_auto(bh_freep) uint8_t *plain = bh_alloc(zeros, 1);
	z_stream stream = { plain, zeros, .next_out = bh_buf_reserve(out, zeros),
			    .avail_out = zeros };

	deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
	assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
	bh_buf_commit(out, stream.total_out);
	deflateEnd(&stream);
}

static void gzip_may_have_several_members_and_must_end(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf request = { 0 };

	bh_buf_printf(&request,
		      "POST /files?path=a\n" ENVD
		      "Content-Type: application/octet-stream\nContent-Encoding: gzip\n\n");
	add_gzip(&request, 2 * ENVD_DATA_MAX);
	add_gzip(&request, 1000);
	script_upload();
	stage_play(request.data, request.size, 4096);
	assert_answer(200, "/a/b");
	assert_int_equal(stage.received.size, 2 * ENVD_DATA_MAX + 1000);
	script_upload();
	stage_play(request.data, request.size - 1, 3);
	assert_answer(400, "before its gzip stream does");
}

static void a_download_that_is_shorter_than_promised_is_cut_off(void **unused)
{
	Envd__Reply sized = ENVD__REPLY__INIT, done = ENVD__REPLY__INIT;

	sized.has_size = sized.size = 1;
	done.has_done = done.done = true;
	stage_add_reply(&sized);
	stage_add_reply(&done);
	play("GET /files?path=a\n" ENVD "Accept: */*");
	assert_true(stage.cut_off);
}

static void assert_header(const char *line)
{
	if (!strstr(bh_buf_text(&stage.headers), line))
		fail_msg("\"%s\" lacks \"%s\"", bh_buf_text(&stage.headers), line);
}

/* The file has ten bytes, and the guest gives this part of them. */
static void download(const char *part, const char *headers)
{
	bh_auto(bh_freep) char *request =
		bh_format("GET /files?path=d/%%22%%0A%%C3%%A9.HTML\n" ENVD "%s", headers);
	Envd__Reply first = ENVD__REPLY__INIT, data = ENVD__REPLY__INIT, done = ENVD__REPLY__INIT;

	stage_reset();
	first.has_size = first.has_whole_size = first.has_modified_ns = data.has_data = true;
	first.size = strlen(part);
	first.whole_size = 10;
	first.modified_ns = 1000000000;
	data.data = (ProtobufCBinaryData){ strlen(part), (uint8_t *)part };
	done.has_done = done.done = true;
	stage_add_reply(&first);
	stage_add_reply(&data);
	stage_add_reply(&done);
	play(request);
}

static void a_download_has_a_type_a_name_and_an_origin_of_its_own(void **unused)
{
	download("0123456789", "Accept: */*");
	assert_answer(200, "0123456789");
	assert_header("Content-Type: text/html; charset=utf-8\n");
	assert_header("Content-Disposition: inline; filename*=UTF-8''%22%0A%C3%A9.HTML\n");
	assert_header("Content-Security-Policy: sandbox allow-scripts\n");
	assert_header("ETag: \"3b9aca00-a\"\nLast-Modified: Thu, 01 Jan 1970 00:00:01 GMT\n");
	download("0123456789", "If-Modified-Since: Thu, 01 Jan 1970 00:00:01 GMT");
	assert_answer(304, "");
	download("0123456789",
		 "If-Modified-Since: Thu, 01 Jan 1970 00:00:01 GMT\nIf-None-Match: \"1-a\"");
	assert_answer(200, "0123456789");
}

static void a_range_is_served_unless_it_is_malformed_or_stale(void **unused)
{
	static const char *const ignored[] = {
		"Range: bytes=-",   "Range: bytes=3-2", "Range: bytes=1-2,4-5",
		"Range: lines=1-2", "Range: bytes=1",	"Range: bytes=1-2\nIf-Range: \"1-a\"",
	};

	download("234", "Range: bytes=2-4\nIf-Range: \"3b9aca00-a\"");
	assert_answer(206, "234");
	assert_header("Content-Range: bytes 2-4/10\n");
	assert_true(stage.request->offset == 2 && stage.request->length == 3);
	download("89", "Range: bytes=-2");
	assert_header("Content-Range: bytes 8-9/10\n");
	assert_true(stage.request->from_end && stage.request->length == 2);
	download("", "Range: bytes=10-");
	assert_answer(416, "");
	assert_header("Content-Range: bytes */10\n");
	download("too long", "Range: bytes=5-");
	assert_answer(502, "garbage");
	for (size_t i = 0; i < bh_countof(ignored); i++) {
		download("0123456789", ignored[i]);
		assert_answer(200, "0123456789");
		assert_false(stage.request->has_length);
	}
}

static void web_pages_may_call_us_and_a_tenant_decides_for_its_port(void **unused)
{
	play("OPTIONS /process.Process/Start\nAccess-Control-Request-Method: POST");
	assert_answer(204, "");
	assert_header("Access-Control-Allow-Headers: *, Authorization\n");
	assert_null(stage.call);
	stage_reset();
	play("GET /v2/sandboxes");
	assert_header("Access-Control-Allow-Origin: *\n");
	script_port("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n");
	play("OPTIONS /\n" PORT "Access-Control-Request-Method: POST");
	assert_answer(403, "");
	assert_string_equal(bh_buf_text(&stage.headers), "");
}

static void a_stream_breaks_with_the_guests_connection(void **unused)
{
	stage_add_reply(&opening);
	PLAY(START "\0\0\0\0\2{}", 1);
	assert_answer(200, "start");
	assert_true(stage.cut_off);
}

static void garbage_from_either_side_ends_a_stream_with_an_error(void **unused)
{
	stage_add_reply(&opening);
	bh_buf_add_le32(&stage.script, UINT32_MAX);
	PLAY(START "\0\0\0\0\2{}", 1);
	assert_answer(200, "garbage");
	assert_true(stage.request->with_input);
	PLAY(START "\0\0\0\0\3{}", 1);
	assert_answer(200, "ends before its message does");
	PLAY(START "\0\x7f\0\0\0", 1);
	assert_answer(200, "at most 16 MiB");
}

static void a_port_gets_no_header_of_ours_or_of_one_hop(void **unused)
{
	script_port(
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Made\r\nTransfer-Encoding: chunked\r\n"
		"Connection: close\r\nSet-Cookie: a \r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
	play("PUT /a%2Fb?c\n" PORT
	     "Connection: x-hop\nX-Hop: 1\nE2B-Traffic-Access-Token: t\nCookie: c\n"
	     "Transfer-Encoding: chunked\n\nbody");
	assert_int_equal(stage.request->port, 8000);
	assert_string_equal(
		bh_buf_text(&stage.received),
		"PUT /a%2Fb?c HTTP/1.1\r\nHost: 8000-" STAGE_ID ".example\r\nCookie: c\r\n"
		"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n4\r\nbody\r\n0\r\n\r\n");
	assert_answer(201, "abc");
	assert_string_equal(bh_buf_text(&stage.headers), "Set-Cookie: a\n");
	assert_false(stage.cut_off);
}

static void a_port_that_answers_with_garbage_gives_502(void **unused)
{
	bh_auto(bh_freep) char *endless = bh_format("HTTP/1.1 200 OK\r\nA: %040000d", 0);
	const char *const answers[] = {
		"",
		"SSH-2.0\r\n",
		"HTTP/1.1 200 OK\r\nA: b\rC: d\r\n\r\n",
		"HTTP/1.1 200 OK\r\n folded\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
		"HTTP/1.1 101 Unasked\r\n\r\n",
		endless,
	};

	for (size_t i = 0; i < bh_countof(answers); i++) {
		script_port(answers[i]);
		play("GET /\n" PORT "Accept: */*");
		assert_answer(502, STAGE_ID);
	}
	script_port("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhalf");
	play("GET /\n" PORT "Accept: */*");
	assert_true(stage.cut_off);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_head_that_could_be_read_two_ways_is_refused, reset),
		cmocka_unit_test_teardown(a_body_that_is_too_large_is_refused_by_its_head, reset),
		cmocka_unit_test_teardown(
			a_create_takes_null_and_unknown_fields_and_shows_unbuilt_ones, reset),
		cmocka_unit_test_teardown(a_list_has_its_query_decoded, reset),
		cmocka_unit_test_teardown(a_form_is_the_same_in_pieces_of_any_size, reset),
		cmocka_unit_test_teardown(an_upload_that_is_cut_short_is_not_passed_off_as_whole,
					  reset),
		cmocka_unit_test_teardown(gzip_may_have_several_members_and_must_end, reset),
		cmocka_unit_test_teardown(a_download_that_is_shorter_than_promised_is_cut_off,
					  reset),
		cmocka_unit_test_teardown(garbage_from_either_side_ends_a_stream_with_an_error,
					  reset),
		cmocka_unit_test_teardown(a_download_has_a_type_a_name_and_an_origin_of_its_own,
					  reset),
		cmocka_unit_test_teardown(a_range_is_served_unless_it_is_malformed_or_stale, reset),
		cmocka_unit_test_teardown(web_pages_may_call_us_and_a_tenant_decides_for_its_port,
					  reset),
		cmocka_unit_test_teardown(a_stream_breaks_with_the_guests_connection, reset),
		cmocka_unit_test_teardown(a_port_gets_no_header_of_ours_or_of_one_hop, reset),
		cmocka_unit_test_teardown(a_port_that_answers_with_garbage_gives_502, reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
