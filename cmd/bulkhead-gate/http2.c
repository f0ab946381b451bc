/*
 * Filters a client's HTTP/2 frames (RFC 9113). Header blocks are decoded, checked and encoded anew.
 * Every other frame passes as it comes, and so does all that the server sends. Streams, settings
 * and flow control therefore stay between the two ends, and no body is ever held here.
 */
#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>

#include "base/alloc.h"
#include "http_parts.h"

#define FRAME_SIZE_MAX (16 * BH_KIB) /* what every peer takes */
#define STREAM_MASK 0x7fffffff
#define PRIORITY_SIZE 5
#define TABLE_SIZE_MAX (64 * BH_KIB)
#define FIELD_OVERHEAD 32 /* RFC 7541, section 4.1 */

struct frame {
	uint32_t size, stream;
	uint8_t type, flags;
};

struct http2 {
	const char *preface; /* the part that is yet to come */
	struct bh_buf held;  /* the next frame's header; and its payload, if that has fields */
	size_t passing;	     /* what is left of any other payload */
	struct bh_buf block;
	struct frame opening; /* the HEADERS of an unfinished block; otherwise its stream is 0 */
	uint32_t last_stream; /* that the server was asked to open */
	nghttp2_hd_inflater *decoder;
	nghttp2_hd_deflater *encoder;
};

enum pseudo_field {
	METHOD,
	SCHEME,
	AUTHORITY,
	PATH,
	PROTOCOL,
	PSEUDO_FIELDS,
};

static const char *const pseudo_names[PSEUDO_FIELDS] = { ":method", ":scheme", ":authority",
							 ":path", ":protocol" };

/* The fields of one block. Their strings are the list's own, and end with a NUL. */
struct fields {
	nghttp2_nv *items;
	size_t count, size;
	const char *pseudo[PSEUDO_FIELDS];
	size_t pseudo_count;
	bool has_host;
};

static struct frame parse_header(const uint8_t header[static HTTP2_FRAME_HEADER_SIZE])
{
	struct bh_reader r = { header, HTTP2_FRAME_HEADER_SIZE };
	uint32_t size_and_type = bh_read_be32(&r);
	struct frame frame = { .size = size_and_type >> 8, .type = size_and_type & 0xff };

	frame.flags = bh_read_u8(&r);
	frame.stream = bh_read_be32(&r) & STREAM_MASK;
	return frame;
}

static void write_be32(struct bh_buf *out, uint32_t value)
{
	bh_buf_append(out, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static void write_frame(struct bh_buf *out, struct frame frame, const void *payload)
{
	write_be32(out, frame.size << 8 | frame.type);
	bh_buf_append(out, &frame.flags, 1);
	write_be32(out, frame.stream);
	bh_buf_append(out, payload, frame.size);
}

static bool has_fields(struct frame frame)
{
	return frame.type == NGHTTP2_HEADERS || frame.type == NGHTTP2_CONTINUATION ||
	       frame.type == NGHTTP2_PUSH_PROMISE;
}

static void fields_free(struct fields *fields)
{
	for (size_t i = 0; i < fields->count; i++) {
		free(fields->items[i].name);
		free(fields->items[i].value);
	}
	free(fields->items);
}

static const nghttp2_nv *fields_add(struct fields *fields, const char *name, const char *value,
				    uint8_t flags)
{
	nghttp2_nv field = { (uint8_t *)bh_strdup(name), (uint8_t *)bh_strdup(value), strlen(name),
			     strlen(value), flags };

	for (uint8_t *c = field.name; *c; c++)
		*c = tolower(*c);
	fields->items = bh_realloc(fields->items, fields->count + 1, sizeof(field));
	fields->items[fields->count] = field;
	return &fields->items[fields->count++];
}

static int note_pseudo_field(struct fields *fields, const nghttp2_nv *field, struct bh_err *err)
{
	size_t i = 0;

	while (i < PSEUDO_FIELDS && !bh_streq((char *)field->name, pseudo_names[i]))
		i++;
	if (i == PSEUDO_FIELDS || fields->pseudo[i] || ++fields->pseudo_count != fields->count ||
	    strpbrk((char *)field->value, HTTP_BLANKS))
		return http_malformed(err, "a malformed field");
	fields->pseudo[i] = (char *)field->value;
	return 0;
}

/* What a front end could turn into other HTTP/1 requests is refused (RFC 9113, section 8.2). */
static int read_field(struct http_filter *filter, struct fields *fields, const nghttp2_nv *field,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *name = NULL;
	bh_auto(bh_freep) char *value = NULL;

	fields->size += field->namelen + field->valuelen + FIELD_OVERHEAD;
	if (fields->size > HTTP_HEAD_SIZE_MAX)
		return http_malformed(err, "too long a head");
	if (!nghttp2_check_header_name(field->name, field->namelen) ||
	    !nghttp2_check_header_value(field->value, field->valuelen))
		return http_malformed(err, "a malformed field");
	name = bh_format("%.*s", (int)field->namelen, field->name);
	value = bh_format("%.*s", (int)field->valuelen, field->value);
	if (bh_streq(name, "transfer-encoding"))
		return http_malformed(err, "an ambiguous length");
	if (name[0] == ':')
		return note_pseudo_field(fields, fields_add(fields, name, value, 0), err);
	if (!http_is_secret(filter, name))
		fields_add(fields, name, value, field->flags & NGHTTP2_NV_FLAG_NO_INDEX);
	if (!bh_streq(name, "host"))
		return 0;
	fields->has_host = true;
	return http_check_authority(filter, value, strlen(value), err);
}

static int decode(struct http_filter *filter, struct fields *fields, struct bh_err *err)
{
	struct http2 *http2 = filter->http2;
	struct bh_reader r = { (const uint8_t *)bh_buf_text(&http2->block), http2->block.size };
	int flags = 0;

	while (!(flags & NGHTTP2_HD_INFLATE_FINAL)) {
		nghttp2_nv field;
		ssize_t taken = nghttp2_hd_inflate_hd2(http2->decoder, &field, &flags, r.next,
						       r.left, true);

		if (taken < 0 || flags == 0)
			return http_malformed(err, "fields that cannot be decompressed");
		bh_read_view(&r, taken);
		if (flags & NGHTTP2_HD_INFLATE_EMIT && read_field(filter, fields, &field, err) < 0)
			return bh_err_result(err);
	}
	nghttp2_hd_inflate_end_headers(http2->decoder);
	return 0;
}

static int check_request(struct http_filter *filter, const struct fields *fields,
			 struct bh_err *err)
{
	const char *method = fields->pseudo[METHOD] ?: "", *path = fields->pseudo[PATH] ?: "";
	const char *scheme = fields->pseudo[SCHEME], *authority = fields->pseudo[AUTHORITY];
	/* This CONNECT opens no tunnel, but a WebSocket to the same server (RFC 8441). */
	bool is_websocket = bh_streq(method, "CONNECT") && path[0] &&
			    bh_streq(fields->pseudo[PROTOCOL], "websocket");

	if (!method[0] || method[strspn(method, HTTP_TOKEN)])
		return http_malformed(err, "a malformed method");
	if (!is_websocket && http_check_method(filter, method, strlen(method), err) < 0)
		return bh_err_result(err);
	if ((path[0] != '/' && !bh_streq(path, "*")) ||
	    !(bh_streq(scheme, "http") || bh_streq(scheme, "https")))
		return http_malformed(err, "a target that is neither a path nor a URL");
	if (authority)
		return http_check_authority(filter, authority, strlen(authority), err);
	return fields->has_host ? 0 : filter->check_host(filter, NULL, err);
}

static int encode(struct http2 *http2, const struct fields *fields, struct bh_buf *out,
		  struct bh_err *err)
{
	size_t room = nghttp2_hd_deflate_bound(http2->encoder, fields->items, fields->count);
	bh_auto(bh_freep) uint8_t *block = bh_alloc(room, 1);
	ssize_t size =
		nghttp2_hd_deflate_hd(http2->encoder, block, room, fields->items, fields->count);
	struct frame frame = { .type = NGHTTP2_HEADERS,
			       .flags = http2->opening.flags & NGHTTP2_FLAG_END_STREAM,
			       .stream = http2->opening.stream };
	size_t done = 0;

	if (size < 0)
		return http_malformed(err, "fields that cannot be compressed");
	do {
		frame.size = bh_min(size - done, FRAME_SIZE_MAX);
		if (done + frame.size == (size_t)size)
			frame.flags |= NGHTTP2_FLAG_END_HEADERS;
		write_frame(out, frame, block + done);
		done += frame.size;
		frame = (struct frame){ .type = NGHTTP2_CONTINUATION, .stream = frame.stream };
	} while (done < (size_t)size);
	return 0;
}

static int end_block(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(fields_free) struct fields fields = { 0 };
	struct http2 *http2 = filter->http2;
	bool is_trailer = http2->opening.stream <= http2->last_stream;

	if (decode(filter, &fields, err) < 0 ||
	    (!is_trailer && check_request(filter, &fields, err) < 0))
		return bh_err_result(err);
	if (is_trailer && fields.pseudo_count)
		return http_malformed(err, "a stream that was used before");
	for (size_t i = 0; i < filter->secret_count && !is_trailer; i++)
		fields_add(&fields, filter->secrets[i].name, filter->secrets[i].value,
			   NGHTTP2_NV_FLAG_NO_INDEX);
	if (encode(http2, &fields, out, err) < 0)
		return bh_err_result(err);
	http2->last_stream = bh_max(http2->last_stream, http2->opening.stream);
	http2->opening.stream = 0;
	bh_buf_free(&http2->block);
	return 0;
}

/* Adds a whole HEADERS or CONTINUATION to the block. Padding and priority are dropped. */
static int read_fragment(struct http_filter *filter, struct frame frame, struct bh_buf *out,
			 struct bh_err *err)
{
	struct http2 *http2 = filter->http2;
	struct bh_reader r = { http2->held.data + HTTP2_FRAME_HEADER_SIZE, frame.size };
	size_t padding = 0;

	if (frame.type == NGHTTP2_HEADERS) {
		http2->opening = frame;
		padding = frame.flags & NGHTTP2_FLAG_PADDED ? bh_read_u8(&r) : 0;
		bh_read_view(&r, frame.flags & NGHTTP2_FLAG_PRIORITY ? PRIORITY_SIZE : 0);
	}
	if (r.overrun || padding > r.left)
		return http_malformed(err, "a malformed frame");
	bh_buf_append(&http2->block, r.next, r.left - padding);
	bh_buf_free(&http2->held);
	return frame.flags & NGHTTP2_FLAG_END_HEADERS ? end_block(filter, out, err) : 0;
}

static bool is_in_order(const struct http2 *http2, struct frame frame)
{
	if (http2->opening.stream)
		return frame.type == NGHTTP2_CONTINUATION && frame.stream == http2->opening.stream;
	return frame.type == NGHTTP2_HEADERS ? frame.stream % 2 == 1 : !has_fields(frame);
}

/* Acts on what is held, which has a whole header. */
static int read_frame(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	struct http2 *http2 = filter->http2;
	struct frame frame = parse_header(http2->held.data);

	if (!is_in_order(http2, frame))
		return http_malformed(err, "a malformed frame");
	if (!has_fields(frame)) {
		http2->passing = frame.size;
		bh_buf_append(out, http2->held.data, http2->held.size);
		bh_buf_free(&http2->held);
		return 0;
	}
	if (http2->block.size + frame.size > HTTP_HEAD_SIZE_MAX)
		return http_malformed(err, "too long a head");
	if (http2->held.size < HTTP2_FRAME_HEADER_SIZE + frame.size)
		return 0;
	return read_fragment(filter, frame, out, err);
}

ssize_t http2_feed(struct http_filter *filter, const uint8_t *data, size_t size, struct bh_buf *out,
		   struct bh_err *err)
{
	struct http2 *http2 = filter->http2;
	size_t wanted = HTTP2_FRAME_HEADER_SIZE;

	if (*http2->preface) {
		if (data[0] != (uint8_t)*http2->preface++)
			return http_malformed(err, "a malformed preface");
		bh_buf_append(out, data, 1);
		return 1;
	}
	if (http2->passing) {
		size = bh_min(size, http2->passing);
		http2->passing -= size;
		bh_buf_append(out, data, size);
		return (ssize_t)size;
	}
	if (http2->held.size >= HTTP2_FRAME_HEADER_SIZE)
		wanted += parse_header(http2->held.data).size;
	size = bh_min(size, wanted - http2->held.size);
	bh_buf_append(&http2->held, data, size);
	if (http2->held.size == wanted && read_frame(filter, out, err) < 0)
		return bh_err_result(err);
	return (ssize_t)size;
}

void http2_start(struct http_filter *filter, bool after_first_line)
{
	struct http2 *http2 = filter->http2 = bh_new(struct http2);

	filter->state = HTTP_VERSION_2;
	filter->sniff = false;
	http2->preface =
		&NGHTTP2_CLIENT_MAGIC[after_first_line ? strlen(HTTP2_FIRST_LINE "\r\n") : 0];
	/*
	 * The encoder has no table. So it suits whatever the server's settings say, and a secret is
	 * never compressed together with the client's guesses.
	 */
	if (nghttp2_hd_inflate_new(&http2->decoder) != 0 ||
	    nghttp2_hd_inflate_change_table_size(http2->decoder, TABLE_SIZE_MAX) != 0 ||
	    nghttp2_hd_deflate_new(&http2->encoder, 0) != 0)
		abort(); /* out of memory */
}

bool http2_holds_bytes(const struct http2 *http2)
{
	return http2->held.size || http2->opening.stream;
}

void http2_observe(struct http2_frames *frames, const uint8_t *data, size_t size)
{
	for (struct bh_reader r = { data, size }; r.left;) {
		size_t skipped = bh_min(r.left, frames->left);
		struct frame frame;

		bh_read_view(&r, skipped);
		frames->left -= skipped;
		if (r.left)
			frames->header[frames->header_size++] = bh_read_u8(&r);
		if (frames->header_size < HTTP2_FRAME_HEADER_SIZE)
			continue;
		frame = parse_header(frames->header);
		*frames = (struct http2_frames){
			.left = frame.size,
			.began = true,
			.in_block = has_fields(frame) && !(frame.flags & NGHTTP2_FLAG_END_HEADERS),
		};
	}
}

static void write_response(uint32_t stream, unsigned status, const char *text, struct bh_buf *out)
{
	char block[8];
	/* This is a literal :status, which leaves the server's table alone. */
	int size = snprintf(block, sizeof(block), "\x08\x03%u", status);

	write_frame(out, (struct frame){ size, stream, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS },
		    block);
	write_frame(out,
		    (struct frame){ strlen(text), stream, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM },
		    text);
}

/* Nothing can be said in the middle of a frame of the server's, or after an upgrade from HTTP/1. */
void http2_answer(const struct http_filter *filter, unsigned status, const char *text,
		  struct bh_buf *out)
{
	const struct http2_frames *frames = &filter->frames;
	const struct http2 *http2 = filter->http2;
	uint32_t stream = http2->opening.stream;
	bool is_request = stream > http2->last_stream;
	bh_auto(bh_buf_free) struct bh_buf farewell = { 0 };

	if (filter->requests || frames->header_size || frames->left || frames->in_block)
		return;
	if (!frames->began)
		write_frame(out, (struct frame){ .type = NGHTTP2_SETTINGS }, "");
	if (is_request)
		write_response(stream, status, text, out);
	write_be32(&farewell, bh_max(stream, http2->last_stream));
	write_be32(&farewell, is_request ? NGHTTP2_NO_ERROR : NGHTTP2_PROTOCOL_ERROR);
	bh_buf_append(&farewell, text, strlen(text));
	write_frame(out, (struct frame){ farewell.size, 0, NGHTTP2_GOAWAY }, farewell.data);
}

void http2_free(struct http2 *http2)
{
	if (!http2)
		return;
	nghttp2_hd_inflate_del(http2->decoder);
	nghttp2_hd_deflate_del(http2->encoder);
	bh_buf_free(&http2->held);
	bh_buf_free(&http2->block);
	free(http2);
}
