/*
 * A client's HTTP/2 frames, through the filter and into nghttp2's server. That must hear of no
 * forbidden host, and of no key but the secret. The same bytes serve as the server's frames.
 */
#include <assert.h>
#include <nghttp2/nghttp2.h>

#include "fuzz.h"
#include "http.h"

static int check_host(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return name && name[0] == 'a' ? 0 : bh_refuse(err, EPERM, "refused");
}

static int hear_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
		      size_t name_size, const uint8_t *value, size_t size, uint8_t flags,
		      void *unused)
{
	if (bh_streq((char *)name, ":authority") || bh_streq((char *)name, "host"))
		assert(value[0] == 'a' || value[0] == 'A');
	assert(!bh_streq((char *)name, "key") || bh_streq((char *)value, "secret"));
	return 0;
}

static void serve(nghttp2_session *server, struct bh_buf *out)
{
	assert(out->size < 4 * HTTP_HEAD_SIZE_MAX);
	if (out->size)
		nghttp2_session_mem_recv(server, out->data, out->size);
	bh_buf_free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char preface[] = NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0";
	bh_auto(http_filter_free) struct http_filter filter = {
		check_host, &(struct http_field){ "Key", "secret" }, 1
	};
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_reader in = { data, size };
	size_t step = bh_read_u8(&in) + 1;
	nghttp2_session_callbacks *callbacks;
	nghttp2_session *server;
	struct bh_err err;
	int result;

	nghttp2_session_callbacks_new(&callbacks);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, hear_field);
	nghttp2_session_server_new(&server, callbacks, NULL);
	http_filter_expect_version_2(&filter);
	result = http_filter_feed(&filter, preface, sizeof(preface) - 1, &out, &err);
	for (; result == 0 && (in.left || filter.backlog.size); serve(server, &out)) {
		size_t part = bh_min(step, in.left);

		result = filter.backlog.size ? http_filter_resume(&filter, &out, &err)
					     : http_filter_feed(&filter, bh_read_view(&in, part),
								part, &out, &err);
	}
	http_filter_observe(&filter, data, size, &err);
	http_filter_answer(&filter, 403, "refused", &out);
	nghttp2_session_del(server);
	nghttp2_session_callbacks_del(callbacks);
	return 0;
}
