/* envd's /files: downloads and uploads of any size, with a token or a signature. */
#include <zlib.h>

#include "answer.h"
#include "base/alloc.h"
#include "download.h"
#include "guest.h"
#include "multipart.h"
#include "shapes.h"
#include "text.h"

#define METADATA_HEADER "X-Metadata-"
#define RESULTS_SIZE_MAX (16 * BH_MIB)
#define GZIP_WINDOW (16 + MAX_WBITS)

struct transfer {
	struct pairs query, metadata;
	Serve__Signature signature;
	uint64_t left; /* of a download, or SIZE_UNKNOWN */

	struct multipart form; /* with a reader, if the upload is one */
	bool is_gzip, gzip_ended;
	z_stream gzip;
	size_t file_count;
};

static int check_access(struct exchange *exchange, bool writes, struct bh_err *err)
{
	struct transfer *transfer = exchange->state;
	Serve__Signature *signature = &transfer->signature;
	const char *expiry;
	uint64_t expiry_s = 0;

	if (text_parse_query(exchange->query, &transfer->query, err) < 0)
		return bh_err_result(err);
	expiry = pairs_get(&transfer->query, "signature_expiration");
	if (expiry && !text_to_number(expiry, INT64_MAX, &expiry_s))
		return bh_refuse(err, EINVAL, "signature_expiration is seconds since 1970");
	serve__signature__init(signature);
	signature->value = pairs_get(&transfer->query, "signature");
	signature->path = pairs_get(&transfer->query, "path") ?: "";
	signature->user = pairs_get(&transfer->query, "username") ?: "";
	signature->writes = writes;
	signature->has_expiry_s = expiry != NULL;
	signature->expiry_s = (int64_t)expiry_s;
	for (char *c = signature->value; c && (c = strchr(c, ' '));)
		*c = '+'; /* base64 that was put in the URL as it is */
	if (!signature->value && !exchange->access.id)
		return bh_refuse(err, EKEYREJECTED,
				 "give a signature, or E2b-Sandbox-Id and a token");
	exchange->access.signature = signature->value ? signature : NULL;
	exchange->access.action = writes ? "Upload" : "Download";
	return guest_check(exchange, NULL, err);
}

static int ask_about_file(struct exchange *exchange, Envd__Request *request, Envd__Reply **opening,
			  struct bh_err *err)
{
	const struct transfer *transfer = exchange->state;

	if (!request->path)
		return bh_refuse(err, EINVAL, "path is missing");
	request->user = pairs_get(&transfer->query, "username");
	return guest_ask(exchange, request, opening, err);
}

static int create_file(struct exchange *exchange, char *path, struct bh_err *err)
{
	const struct transfer *transfer = exchange->state;
	Envd__Request request = ENVD__REQUEST__INIT;

	request.kind = ENVD__REQUEST__KIND__WRITE;
	request.path = path;
	request.metadata = transfer->metadata.items;
	request.n_metadata = transfer->metadata.count;
	return ask_about_file(exchange, &request, NULL, err);
}

static void transfer_release(struct exchange *exchange)
{
	struct transfer *transfer = exchange->state;

	pairs_free(&transfer->query);
	pairs_free(&transfer->metadata);
	multipart_free(&transfer->form);
	if (transfer->is_gzip)
		inflateEnd(&transfer->gzip);
}

static int download_begin(struct exchange *exchange, struct bh_err *err)
{
	if (!bh_streq(exchange->method, "GET") && !bh_streq(exchange->method, "HEAD"))
		return bh_refuse(err, EOPNOTSUPP, "/files takes GET and POST");
	return check_access(exchange, false, err);
}

static int download_finish(struct exchange *exchange, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *opening = NULL;
	struct transfer *transfer = exchange->state;
	Envd__Request whole = ENVD__REQUEST__INIT, request;

	whole.kind = ENVD__REQUEST__KIND__READ;
	whole.path = pairs_get(&transfer->query, "path");
	request = whole;
	download_read_range(exchange_header(exchange, "Range"), &request);
	if (ask_about_file(exchange, &request, &opening, err) < 0)
		return bh_err_result(err);
	if (request.has_length && !download_may_be_partial(exchange, opening)) {
		request = whole;
		bh_message_free(bh_take(&opening));
		if (ask_about_file(exchange, &request, &opening, err) < 0)
			return bh_err_result(err);
	}
	transfer->left = opening->has_size ? opening->size : SIZE_UNKNOWN;
	return download_answer(exchange, &request, opening, err);
}

static int download_produce(struct exchange *exchange, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	struct transfer *transfer = exchange->state;
	bool is_sized = transfer->left != SIZE_UNKNOWN;

	if (guest_receive(exchange, &reply, err) < 0)
		return bh_err_result(err);
	if (reply->done ? is_sized && transfer->left > 0
			: reply->data.len == 0 || reply->data.len > transfer->left)
		return guest_refuse_garbage(err);
	exchange->answer.streams = !reply->done;
	if (!reply->done)
		bh_buf_append(&exchange->answer.body, reply->data.data, reply->data.len);
	if (is_sized && !reply->done)
		transfer->left -= reply->data.len;
	return 0;
}

const struct handler download_handler = {
	.state_size = sizeof(struct transfer),
	.cross_origin = true,
	.begin = download_begin,
	.finish = download_finish,
	.produce = download_produce,
	.release = transfer_release,
};

/* Forms write these three as escapes, and leave every other percent sign as it is. */
static void unescape_filename(char *name)
{
	char *out = name;

	for (; *name; name++) {
		const char *plain = bh_skip_prefix(name, "%22")	  ? "\""
				    : bh_skip_prefix(name, "%0A") ? "\n"
				    : bh_skip_prefix(name, "%0D") ? "\r"
								  : NULL;

		*out++ = *(plain ?: name);
		name += plain ? strlen("22") : 0;
	}
	*out = '\0';
}

/* A part of another name is passed over, with no connection. */
static int begin_part(void *context, const char *disposition, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = text_parameter(disposition, "name");
	bh_auto(bh_freep) char *filename = text_parameter(disposition, "filename");
	struct exchange *exchange = context;
	const struct transfer *transfer = exchange->state;
	char *path = pairs_get(&transfer->query, "path");

	if (!bh_streq(name, "file"))
		return 0;
	if (path && transfer->file_count > 0)
		return bh_refuse(err, EINVAL,
				 "several files cannot go to one path: leave path out");
	if (filename)
		unescape_filename(filename);
	return create_file(exchange, path ?: filename, err);
}

static int write_data(void *context, const void *data, size_t size, struct bh_err *err)
{
	const struct exchange *exchange = context;

	return exchange->guest_fd < 0 ? 0 : guest_send(exchange, data, size, false, err);
}

/* The results are gathered in the exchange's body, which an upload has no other use for. */
static int end_file(void *context, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	struct exchange *exchange = context;
	struct transfer *transfer = exchange->state;
	bh_auto(bh_freep) char *text = NULL;
	struct json_writer *json;

	if (exchange->guest_fd < 0)
		return 0;
	if (guest_finish(exchange, &reply, err) < 0)
		return bh_err_result(err);
	if (!reply->entry)
		return guest_refuse_garbage(err);
	bh_closep(&exchange->guest_fd);
	json = json_writer_new(0);
	shape_upload(json, NULL, reply->entry);
	text = json_writer_finish(json);
	bh_buf_printf(&exchange->body, "%s", transfer->file_count++ > 0 ? "," : "");
	return exchange_keep(exchange, &exchange->body, text, strlen(text), err);
}

static const struct multipart_reader part_reader = { begin_part, write_data, end_file };

static void read_metadata(const struct exchange *exchange, struct pairs *out)
{
	for (size_t i = 0; i < exchange->header_count; i++) {
		const char *name = exchange->headers[i].name;

		if (strncasecmp(name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
			continue;
		name += strlen(METADATA_HEADER);
		pairs_add(out, text_to_lower(name, strlen(name)),
			  bh_strdup(exchange->headers[i].value));
	}
}

static int upload_begin(struct exchange *exchange, struct bh_err *err)
{
	const char *coding = exchange_header(exchange, "Content-Encoding") ?: "identity";
	struct transfer *transfer = exchange->state;

	if (check_access(exchange, true, err) < 0)
		return bh_err_result(err);
	read_metadata(exchange, &transfer->metadata);
	transfer->is_gzip = strcasecmp(coding, "gzip") == 0 &&
			    inflateInit2(&transfer->gzip, GZIP_WINDOW) == Z_OK;
	if (!transfer->is_gzip && strcasecmp(coding, "identity") != 0)
		return bh_refuse(err, EINVAL, "Content-Encoding is gzip or identity");
	if (exchange_has_type(exchange, "multipart/form-data"))
		return multipart_start(&transfer->form, exchange_header(exchange, "Content-Type"),
				       &part_reader, exchange, err);
	if (!exchange_has_type(exchange, "application/octet-stream"))
		return bh_refuse(err, EINVAL,
				 "send multipart/form-data or application/octet-stream");
	return create_file(exchange, pairs_get(&transfer->query, "path"), err);
}

static int feed_plain(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	struct transfer *transfer = exchange->state;

	return transfer->form.reader ? multipart_feed(&transfer->form, data, size, err)
				     : write_data(exchange, data, size, err);
}

/* A gzip file may have several members. */
static int feed_gzip(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	struct transfer *transfer = exchange->state;
	z_stream *gzip = &transfer->gzip;
	uint8_t plain[ENVD_DATA_MAX];

	gzip->next_in = (uint8_t *)data;
	gzip->avail_in = size;
	do {
		int result = transfer->gzip_ended ? inflateReset(gzip) : Z_OK;

		gzip->next_out = plain;
		gzip->avail_out = sizeof(plain);
		result = result ?: inflate(gzip, Z_NO_FLUSH);
		if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
			return bh_refuse(err, EINVAL, "the body is not in gzip, or is damaged");
		transfer->gzip_ended = result == Z_STREAM_END;
		if (feed_plain(exchange, plain, sizeof(plain) - gzip->avail_out, err) < 0)
			return bh_err_result(err);
	} while (gzip->avail_in > 0 || (gzip->avail_out == 0 && !transfer->gzip_ended));
	return 0;
}

static int upload_feed(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	const struct transfer *transfer = exchange->state;

	return (transfer->is_gzip ? feed_gzip : feed_plain)(exchange, data, size, err);
}

static int upload_finish(struct exchange *exchange, struct bh_err *err)
{
	const struct transfer *transfer = exchange->state;

	if (transfer->is_gzip && !transfer->gzip_ended)
		return bh_refuse(err, EINVAL, "the body ends before its gzip stream does");
	if ((transfer->form.reader ? multipart_finish(&transfer->form, err)
				   : end_file(exchange, err)) < 0)
		return bh_err_result(err);
	if (transfer->file_count == 0)
		return bh_refuse(err, EINVAL, "the form has no part named \"file\"");
	answer_start(&exchange->answer, 200, "application/json");
	bh_buf_printf(&exchange->answer.body, "[%s]", bh_buf_text(&exchange->body));
	return 0;
}

const struct handler upload_handler = {
	.state_size = sizeof(struct transfer),
	.body_max = RESULTS_SIZE_MAX,
	.cross_origin = true,
	.begin = upload_begin,
	.feed = upload_feed,
	.finish = upload_finish,
	.release = transfer_release,
};
